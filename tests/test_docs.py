import doctest
import re
import runpy
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import surefoot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text("utf-8") for page in PAGES)
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_trains(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["run"].metrics
    undocumented = [name for name in names["run"].metrics[-1] if f"`{name}`" not in MANUAL]
    assert not undocumented


def test_the_api_reference_is_current():
    generated = runpy.run_path(ROOT / "docs" / "make_api.py")["reference"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == generated, "Run python docs/make_api.py"


@pytest.mark.usefixtures("foreign_jax_code")
def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"surefoot": surefoot}
    for call in ("train", "resume", "load", "evaluate", "compare", "rollout", "report", "export"):
        for example in doctest.DocTestParser().get_examples(getattr(surefoot, call).__doc__):
            exec(example.source, names)
    assert names["run"].steps == 10_000
    assert names["names"] == {"inputs": ["obs"], "outputs": ["action"]}


@pytest.mark.parametrize(
    ("name", "most_lines", "least_return"),
    [("custom_loss", 30, 475), ("custom_algorithm", 90, 100)],
)
def test_the_examples_of_extending_learn_with_public_names_alone(name, most_lines, least_return):
    text = (path := ROOT / "examples" / f"{name}.py").read_text("utf-8")
    assert len(text.splitlines()) <= most_lines
    assert set(re.findall(r"(?:from|import) (surefoot\S*)", text)) == {
        "surefoot",
        "surefoot.algorithms",
    }
    assert runpy.run_path(path)["main"]().evaluation.mean > least_return


def test_every_setting_is_documented():
    assert not [each.name for each in fields(surefoot.Settings) if f"`{each.name}" not in MANUAL]


def test_the_corridor_example_draws(tmp_path, capsys):
    example = runpy.run_path(ROOT / "examples" / "corridor_step_size.py")
    example["main"](seeds=1, updates=20, points=2, out=tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "The formula's step" in capsys.readouterr().out


@pytest.mark.usefixtures("foreign_jax_code")
def test_the_worked_example_improves_on_its_rule_and_exports_whole_numbers(tmp_path):
    example = runpy.run_path(ROOT / "examples" / "from_rule_to_export.py")
    run = example["main"](steps=12_000, file=tmp_path / "shop.onnx")
    assert surefoot.compare(run.policy, example["top_up"], example["Shop"]).low > 0
    assert not run.constraints["lost"].is_violated
    assert (tmp_path / "shop.onnx").is_file()
    greedy = run.policy.sampling(False)  # at a limit, the one that is handed back may sample
    surefoot.export(greedy, tmp_path / "greedy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "greedy.onnx")
    (order,) = session.run(None, {"obs": np.float32([[5, 6, 6]])})
    assert order.dtype == np.int64
    assert order[0] == greedy.act([5, 6, 6])


def test_the_sweep_example_reports_to_optuna():
    study = runpy.run_path(ROOT / "examples" / "optuna_sweep.py")["main"](steps=4000, trials=1)
    assert list(study.best_trial.intermediate_values) == [10]
