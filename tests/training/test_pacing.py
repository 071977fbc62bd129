from functools import partial

import numpy as np
import pytest

import surefoot
from surefoot.training.budget import Usage
from surefoot.training.pacing import Pacing
from surefoot.training.plateau import AutoBudget

BATCH = 200


def final_budget(return_at, noise=1.0, feasible_from=0):
    """Of a run with an episode in each batch."""
    budget, rng, step = AutoBudget(), np.random.default_rng(0), 0
    while not budget.is_final:
        step += BATCH
        earned = return_at(step) + noise * rng.normal()
        budget.add(step, earned, [earned], step >= feasible_from)
        budget.plan(step, BATCH)
    assert len(budget.history) < 1000
    return budget.steps


@pytest.mark.parametrize("needed", [20_000, 150_000, 2_000_000])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-3, 0), (1e3, -2e5)])
def test_an_auto_budget_ends_within_twice_the_steps_that_learning_took(needed, unit, offset):
    steps = final_budget(lambda step: offset + unit * 100 * min(step / needed, 1), unit)
    assert needed < steps <= 2 * needed


def test_it_waits_for_a_late_start_but_not_for_ever():
    assert 350_000 < final_budget(lambda step: np.clip(step - 300_000, 0, 50_000) / 500) < 800_000
    assert final_budget(lambda _: 0) == pytest.approx(500_000, rel=0.01)


def test_a_finished_run_that_is_extended_goes_on_as_one_with_the_larger_budget():
    first, larger, extended = (
        Pacing(surefoot.Settings(steps=steps), BATCH) for steps in (1000, 4000, 4000)
    )
    extended.restore(first.snapshot(), usage := Usage(1000, 5))
    assert extended.progress(0.25, usage) == larger.progress(0.25, usage) == (4, 0.75, 20)


def test_a_noisy_plateau_is_given_50k_steps_and_does_not_keep_the_run_going():
    assert 60_000 < final_budget(lambda step: 100 * min(step / 10_000, 1), noise=30) < 150_000


def test_it_goes_on_while_the_best_episodes_improve_though_the_mean_does_not():
    def swinging(step):
        spread = 20 + min(step, 60_000) / 3000
        return 100 * min(step / 10_000, 1) + (spread if step % (2 * BATCH) else -spread)

    assert 100_000 < final_budget(swinging, noise=0.1) < 160_000


def test_it_does_not_end_while_a_constraint_is_broken_unless_that_seems_hopeless():
    learned = partial(np.interp, xp=[0, 10_000], fp=[0, 100])
    assert final_budget(learned, feasible_from=80_000) == pytest.approx(100_000, rel=0.02)
    assert final_budget(learned, feasible_from=np.inf) == pytest.approx(500_000, rel=0.02)


def test_first_episodes_that_end_only_by_luck_do_not_narrow_the_range():
    """Each step costs 1. Four episodes of 200 steps end while twelve others fail to."""
    budget = AutoBudget(time_limit=500)
    budget.add(3200, -3200, [-200] * 4)
    for step in range(3400, 20_000, BATCH):
        if not budget.is_final:
            budget.add(step, -BATCH, [-80 + step / 2000, -120 + step / 2000])
    assert budget.is_final
