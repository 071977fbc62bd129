"""The runs in format_1/ were saved by version 0.1.0, and stopped after their second update."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Box

import surefoot
from surefoot.io import schema
from surefoot.io.archive import read_archive
from surefoot.io.run_folder import RunFolder
from tests.toy_envs import new_policy, same_weights

SAVED = Path(__file__).parent / "format_1"


@pytest.mark.filterwarnings("ignore:The episodes in flight")  # another NumPy may round otherwise
@pytest.mark.usefixtures("foreign_jax_code")
@pytest.mark.parametrize("name", sorted(path.name for path in SAVED.iterdir()))
def test_a_run_of_format_1_acts_as_it_did_and_reports_and_resumes(name, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / "run")
    one = folder / "seed-0" if name == "seeds" else folder
    recorded, rows = (
        json.loads((folder / "actions.json").read_text()),
        RunFolder(one).read_metrics(),
    )
    actions, _ = surefoot.load(one).step(recorded["obs"])
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-4)
    assert surefoot.report(folder, out=tmp_path / "page.html")["runs"][0]["status"] == "finished"

    same_budget = surefoot.resume(folder, updates=2)
    same_budget = same_budget.runs[0] if name == "seeds" else same_budget
    if "values" in recorded:
        np.testing.assert_allclose(
            same_budget.value(recorded["obs"]), recorded["values"], rtol=1e-3
        )
    surefoot.resume(folder, updates=4)
    after = RunFolder(one).read_metrics()
    assert (after[:2], len(after)) == (rows, 4)
    assert not any(row["skipped"] for row in after if row["reward_spread"])
    assert json.loads((one / "config.json").read_text())["format_version"] == 2


def test_ppos_momentum_changes_sign_with_its_objective():
    name = "1.mu.log_std"
    raw = read_archive(next((SAVED / "ppo").glob("checkpoint-*")))["learner"]
    upgraded = RunFolder(SAVED / "ppo").read_checkpoint()["state"]
    assert upgraded[f"actor_optimizer.adam.{name}"] == -raw[f"update.optimiser.{name}"] != 0


def test_renaming_a_field_changes_no_name_in_the_file():
    class Before(NamedTuple):
        count: int
        policy: surefoot.Policy

    class After(NamedTuple):
        total: int
        policy: surefoot.Policy

    policy = new_policy(Box(0, 1, (2,)), Box(0, 1, (1,)))
    arrays = schema.named_arrays(Before(3, policy))
    assert same_weights(schema.filled(After(0, policy), arrays), After(3, policy))
    assert list(arrays)[:4] == [
        "0",
        "policy.actor.network.layers.0.weight",
        "policy.actor.network.layers.0.bias",
        "policy.actor.log_std",
    ]
