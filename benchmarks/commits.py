"""Earlier versions of Surefoot, to run beside this one."""

import subprocess
from pathlib import Path


def source_of(commit: str, folder: str) -> str:
    """Unpack that commit's package into the folder. The result is for PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", commit, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return str(Path(folder, "src"))
