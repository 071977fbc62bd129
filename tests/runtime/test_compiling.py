import gc
import weakref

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
