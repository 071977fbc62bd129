import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from surefoot._runtime import compiling


def test_a_long_sweep_lets_go_of_its_programs(monkeypatch):
    monkeypatch.setattr(compiling, "_MOST_PROGRAMS", 2)
    programs, traces = compiling.Programs(), []

    def stage(factor, number):
        traces.append(factor)
        return factor * number

    first = weakref.ref(programs.of(stage, False))
    factors = [1, 2, 1, 3, 1]
    assert [programs.pruned().of(stage, False)(each, 1.0) for each in factors] == factors
    assert traces == [1, 2, 3, 1]
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("is_placed", [False, True])
def test_stages_that_were_compiled_ahead_are_not_run_then_nor_compiled_again(is_placed):
    programs, events, ran = compiling.Programs(), [], []

    def scaled(factor, numbers):
        jax.debug.callback(lambda: ran.append(factor))
        return factor * numbers, 1.0

    def update(numbers, executor):
        doubled, one = executor.run(scaled, 2, numbers)
        return [executor.submit(summed, 0, doubled, one).result() for _ in range(2)]

    def summed(_, numbers, more):
        return numbers.sum() + more

    def note(event, _, **details):
        events.extend([details["fun_name"]] if event.endswith("backend_compile_duration") else [])

    numbers = jax.device_put(np.ones(3, np.float32), jax.devices()[0] if is_placed else None)
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        with ThreadPoolExecutor(2) as threads:
            compiling.AheadOfTimeExecutor(programs, threads, False).compile(update, numbers)
        assert (sorted(events), ran) == (["jit(scaled)", "jit(summed)"], [])
        found = update(numbers, compiling.CompilingExecutor(programs, None, False, True))
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert (len(events), list(map(float, found))) == (2, [7, 7])
