import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.algorithms import PPO, REINFORCE
from surefoot.cli.flags import parse, values_of
from surefoot.diagnostics.rules import diagnose
from tests.rows import made_up
from tests.toy_envs import constant_with_limit

FIXED = {"step_rule": "fixed", "learning_rate": 1.0}
FAULTS = {
    "no-reward-signal": {"reward": 0, "reward_spread": 0, "episode_return": 0},
    "step-too-large": {"kl": 2, "settings": FIXED},
    "step-too-small": {"kl": 1e-6, "settings": FIXED},
    "noise-dominated": {"noise_scale": 1e5, "episode_return": 5},
    "entropy-collapse": {"entropy": lambda done: 0.01 + (done < 0.1), "episode_return": 5},
    "critic-not-fitting": {"explained_variance": 0, "settings": {"epochs": 1, "minibatches": 1}},
    "actions-saturated": {"saturation": 0.95, "continuous": 1, "settings": {"exploration": "free"}},
    "updates-skipped": {"skipped": 1, "episode_return": 5},
    "critic-failed-late": {"explained_variance": lambda done: 0.9 - 3 * (done > 0.8)},
    "plateau": {"episode_return_max": lambda done: 400 + done},
    "rewards-too-rare": {
        "episode_return_max": lambda done: 400 + done,
        "reward_spread": lambda done: done > 0.8,
    },
    "regressed": {"episode_return": lambda done: 100 - 300 * (done - 0.55) ** 2},
    "still-improving": {"episode_return": lambda done: 100 * done},
}


@pytest.mark.parametrize("code", FAULTS)
def test_each_fault_gets_its_own_finding_and_flags_that_parse(code):
    (finding,) = diagnose(made_up(**FAULTS[code]))
    assert finding.code == code
    assert finding.advice.endswith(finding.command)
    command = parse(shlex.split(finding.command)[1:])
    for name, value in finding.settings.items():
        assert str(values_of(command)[name]) == str(value)


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"reward": 1, "reward_spread": 0},  # only the episodes' lengths vary
        {"noise_scale": None, "explained_variance": 0, "entropy": lambda done: 0.01 + (done < 0.2)},
        {"kl": lambda done: np.where(done < 0.2, 0.03, 1e-5)},
        {
            "episode_return": lambda done: (
                100 * np.minimum(3 * done, 1) - 30 * (abs(done - 0.7) < 0.1)
            )
        },
        {"count": 3, "kl": 9, "settings": FIXED},
    ],
    ids=["plain", "survival", "solved", "settled", "out of a dip", "too short to judge"],
)
def test_a_healthy_run_gets_none(columns):
    assert diagnose(made_up(**columns)) == []


def lead(mean):
    return {
        "mean": mean,
        "low": mean - 5,
        "high": mean + 5,
        "episodes": 20,
        "first": mean,
        "second": 0,
    }


def spread(least, most):
    return {"actions": [{"name": "action.0", "bounds": (0, 100), "used": (least, most)}]}


@pytest.mark.parametrize(
    ("outcome", "behaviour", "codes"),
    [
        ({"comparisons": {"random": lead(50), "constant": lead(6)}}, None, []),
        (
            {"comparisons": {"random": lead(4), "constant": lead(-9)}},
            None,
            ["no-better-than-random"],
        ),
        (
            {"comparisons": {"random": lead(50), "constant": lead(0)}},
            None,
            ["no-better-than-constant"],
        ),
        ({"comparisons": {"reference": lead(-4)}}, None, []),
        ({"comparisons": {"reference": lead(-6)}}, None, ["below-reference"]),
        ({"policy": {"step": 20_000, "lead": lead(30)}}, None, ["overfitting"]),
        ({"evaluation": {"mean": 150}}, spread(3, 7), ["action-range-unused"]),
        ({"evaluation": {"mean": 150}}, spread(3, 70), []),
        ({"evaluation": {"mean": 100}}, spread(3, 7), []),
    ],
)
def test_findings_that_rest_on_the_evaluation(outcome, behaviour, codes):
    log = made_up(settings={"eval_env": "Test-v0"}, eval_return=100)
    found = diagnose(replace(log, outcome=outcome, behaviour=behaviour))
    assert [each.code for each in found] == codes


def test_an_evaluation_that_training_leaves_far_behind_is_overfitting():
    lagging = made_up(settings={"eval_env": "Test-v0"}, eval_return=lambda done: 10 + 10 * done)
    assert [each.code for each in diagnose(lagging)] == ["overfitting"]
    following = made_up(settings={"eval_env": "Test-v0"}, eval_return=lambda done: 70 * done)
    assert diagnose(following) == []


def test_rows_that_differ_only_by_the_luck_of_their_episodes_have_not_regressed():
    returns = [5, 5.1, 5.5, 4.9, 5, 5.2, 5, 4.6]
    assert diagnose(made_up(8, episode_return=returns, episode_return_std=1.6)) == []


def test_advice_repeats_what_was_given_and_resumes_for_more_steps():
    given = {"env_kwargs": {"name": "true", "rate": "a b"}, "hidden": (8, 8), "seed": 3}
    log = made_up(env="my envs.py:make", settings=given, **FAULTS["still-improving"])
    log.config["given"] = ["env_kwargs", "hidden"]
    values = values_of(parse(shlex.split(diagnose(log)[0].command)[1:]))
    assert {name: values[name] for name in given} == given
    assert diagnose(replace(log, path=Path("runs/a")))[0].command == (
        "surefoot resume runs/a --steps 400000 --env 'my envs.py:make'"
    )
    log.config["env"] = {"python_object": "main.<locals>.make"}
    assert diagnose(log)[0].command.startswith("surefoot.train(make, env_kwargs={'name': 'true'")


def test_a_run_in_progress_is_expected_to_be_improving():
    assert diagnose(replace(made_up(**FAULTS["still-improving"]), is_finished=False)) == []


def test_the_advised_batch_is_the_noise_scale_where_the_budget_allows():
    (finding,) = diagnose(made_up(2000, noise_scale=8000, episode_return=5))
    assert finding.settings == {"rollout_steps": 1000}


def test_noise_that_a_replay_would_remove_is_named_unless_the_policy_has_settled():
    undecided, settled = (
        made_up(noise_scale=4000, entropy=lambda done, n=n: n**done) for n in (0.6, 0.1)
    )
    assert diagnose(undecided) == []
    for log in (undecided, settled):
        log.config["suits_replay"] = True
    (finding,) = diagnose(undecided)
    assert (finding.code, finding.settings) == ("noise-dominated", {"algo": "auto"})
    assert diagnose(settled) == []


def test_a_time_limit_that_was_given_is_suspected_even_if_episodes_end_sooner():
    given = {"env_kwargs": {"max_episode_steps": 5}}
    silent = FAULTS["no-reward-signal"] | {"episode_length": lambda done: 4 + done}
    (finding,) = diagnose(made_up(settings=given, **silent))
    assert finding.settings == {"env_kwargs": {"max_episode_steps": 50}}


@pytest.mark.parametrize(
    ("algorithm", "fault", "advice"),
    [
        (REINFORCE(), "noise-dominated", {"num_envs"}),
        (PPO(), "step-too-large", {"learning_rate", "target_kl"}),
        (object(), "entropy-collapse", set()),
    ],
)
def test_advice_follows_the_traits_whatever_the_name(algorithm, fault, advice):
    columns = FAULTS[fault] | {"settings": FAULTS[fault].get("settings", {}) | {"algo": "a.py:B"}}
    (finding,) = diagnose(made_up(algorithm=algorithm, **columns))
    assert finding.settings.keys() == advice


def test_a_real_run_gives_its_findings_in_python_and_in_a_notebook():
    run = surefoot.train(constant_with_limit, steps=10_000, gamma=0.9)
    assert [each.code for each in run.findings] == ["no-reward-signal"]
    assert "no-reward-signal" in run._repr_html_()
    frame = pytest.importorskip("pandas").DataFrame(run.metrics)
    assert frame["step"].iloc[-1] == 10_000
