from surefoot.terminal.cli import main

main()
