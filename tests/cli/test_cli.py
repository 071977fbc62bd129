import json
import os
import signal
import subprocess
import sys
import time

import imageio.v2 as imageio
import imageio_ffmpeg
import pytest

import surefoot
from surefoot.cli.flags import parse, values_of
from surefoot.cli.main import main
from tests.rows import made_up, written
from tests.toy_envs import same_weights

COMMAND = [sys.executable, "-m", "surefoot"]
NOISY_ENV = """
import os, gymnasium

def make(g):
    print("from Python")
    os.write(1, b"from C")
    return gymnasium.make("Pendulum-v1", g=g)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def json_from(line):
    return json.loads(subprocess.check_output([*COMMAND, *line.split(), "--json"]))


def test_help_does_not_import_jax():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "surefoot", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--target-kl" in shown.stdout
    assert "jax" not in shown.stderr
    assert "None" not in shown.stdout
    places = [
        shown.stdout.index(each) for each in ("common options", "--algo", "step-size options")
    ]
    assert places == sorted(places)


def test_json_is_alone_on_stdout_and_a_new_process_agrees(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_ENV)
    trained = json_from("train noisy.py:make --steps 1k --env-kwargs g=3")
    assert trained["steps"] == 1000
    evaluated = json_from(f"eval {trained['run']} --env noisy.py:make")
    assert evaluated["mean"] == trained["eval_return"]
    assert evaluated["low"] < evaluated["mean"] < evaluated["high"]


def test_piped_output_is_plain_and_ends_with_what_to_type_next(capsys):
    for _ in range(2):
        main(["train", "CartPole-v1", "--steps", "2k"])
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "Training kfac (chosen by auto) on CartPole-v1" in shown
    assert "100%  2,000 steps" in shown
    suggested = shown.split("Evaluate it:")[-1].splitlines()[0].split()
    assert suggested[:3] == ["surefoot", "eval", "runs/CartPole-v1-auto-2"]
    main([*suggested[1:], "--stochastic"])
    assert "100 stochastic episodes" in capsys.readouterr().out


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    main(["train", "CartPole-v1", "--steps", "2k"])
    assert "━" in capsys.readouterr().out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_every_row_and_says_how_to_go_on(number, capsys, tmp_path):
    arguments = [*COMMAND, "train", "CartPole-v1", "--steps", "100k", "--out", "run"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "%" in line)
        process.send_signal(number)
        suggested = process.stdout.read().split("Go on with: surefoot")[1].split()
    assert process.returncode == 128 + number
    step = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    main([*suggested, "--steps", str(step + 800), "--eval-episodes", "0"])
    assert f"Resuming from step {step:,}" in capsys.readouterr().out


def test_flags_override_a_config_file_and_a_runs_config_repeats_it(tmp_path):
    (tmp_path / "a.toml").write_text('env = "CartPole-v1"\nsteps = "2k"\nseed = 5\nout = "first"')
    main(["train", "--config", "a.toml", "--seed", "0"])
    main(["train", "--config", "first/config.json", "--out", "again"])
    expected = surefoot.train("CartPole-v1", steps=2000, seed=0).policy
    assert same_weights(surefoot.load("first"), expected)
    assert same_weights(surefoot.load("again"), expected)


@pytest.mark.parametrize("suffix", ["gif", "mp4"])
def test_play_records_every_step(suffix, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    surefoot.train("CartPole-v1", steps=2000, out="run")
    main(["play", "run", "--best", "--max-steps", "20", "--video", f"film.{suffix}"])
    if suffix == "mp4":
        assert imageio_ffmpeg.count_frames_and_secs("film.mp4")[0] == 21
    else:  # which stores equal frames once
        assert len(frames := imageio.mimread("film.gif")) > 3
        assert frames[0].shape[:2] == (400, 600)


def test_play_opens_a_window_for_a_factory_too(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (tmp_path / "mine.py").write_text(
        "import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')"
    )
    surefoot.train("CartPole-v1", steps=2000, out="run")
    shown = []
    monkeypatch.setattr("pygame.display.flip", lambda: shown.append(1))
    main(["play", "run", "--env", "mine.py:make", "--max-steps", "3"])
    assert len(shown) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train CartPol-v1", "CartPole-v1"),
        ("train CartPole-v1 --gama 0.9", "--gamma"),
        ("train CartPole-v1 --gamma 2", "at most 1"),
        ("train CartPole-v1 --steps lots", "200k"),
        ("train CartPole-v1 --env-kwargs oops", "name=value"),
        ("train CartPole-v1 --wrappers Flaten", "no wrapper"),
        ("solve CartPole-v1", "no transition table"),
        ("solve missing.json", "Cannot read"),
        ("eval nowhere", "not a run folder"),
        ("resume nowhere", "not a run folder"),
        ("train", "Name the env"),
        ("train CartPole-v1 --config missing.toml", "no config file"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(line, message, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_solve_as_a_table_and_as_json(capsys):
    main(["solve", "corridor"])
    assert "-11.6569" in capsys.readouterr().out
    solved = json_from("solve FrozenLake-v1 --gamma 0.99 --updates 50")
    assert solved["optimal_objective"] == pytest.approx(0.5420, abs=1e-4)
    constants = {name: solved[name] for name in ("beta", "sigma2", "gap")}
    assert solved["balanced_step"] == surefoot.theory.balanced_step(**constants, updates=50)


def test_lists_and_keywords_in_the_ways_that_people_type_them():
    assert parse(["train", "E", "--hidden", "32,16"]).network.hidden == (32, 16)
    assert parse(["train", "E", "--hidden", "32", "16"]).network.hidden == (32, 16)
    expected = {"a": False, "b": "4x4", "c": 1.5}
    for words in (
        ["a=False", "b=4x4", "c=1.5"],
        ["a=false", "b=4x4", "c=1.5"],
        [json.dumps(expected)],
    ):
        assert values_of(parse(["train", "E", "--env-kwargs", *words]))["env_kwargs"] == expected


def test_a_closed_pipe_does_not_end_the_run(tmp_path):
    arguments = [*COMMAND, "train", "CartPole-v1", "--steps", "2k", "--out", "run"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 0
    assert (tmp_path / "run" / "summary.json").exists()


@pytest.mark.parametrize(
    ("line", "spelled"), [("train --help", "--gamma"), ("solve corridor", "beta")]
)
def test_a_narrow_encoding_gets_symbols_spelled_out(line, spelled):
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.check_output([*COMMAND, *line.split()], env=variables).decode("cp1252")
    assert spelled in shown
    assert "\\u" not in shown


def test_text_from_a_runs_files_cannot_command_the_terminal(capsys, tmp_path):
    folder = written(made_up(), tmp_path / "run")
    (folder / "error.txt").write_text("\x1b]0;title\x07\x9b2J\r!", "utf-8")
    main(["report", "run"])
    assert r"\x1b]0;title\x07\x9b2J" in capsys.readouterr().out


HANGING_ENV = """
import pathlib, time, gymnasium

class Hangs(gymnasium.Wrapper):
    def step(self, action):
        pathlib.Path("hung").touch()
        while True:
            time.sleep(1)

    def close(self):
        while pathlib.Path("hung").exists():
            time.sleep(1)

def make(): return Hangs(gymnasium.make("CartPole-v1"))
"""


def test_a_second_signal_ends_a_run_whose_env_hangs(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING_ENV)
    line = "train hanging.py:make --seeds 2 --workers 0"
    with subprocess.Popen([*COMMAND, *line.split()]) as process:
        while not (tmp_path / "hung").exists():
            assert process.poll() is None
            time.sleep(0.1)
        process.terminate()
        time.sleep(0.5)  # or the system would merge the two
        process.terminate()
        try:
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
