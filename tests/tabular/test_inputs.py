import json

import numpy as np
import pytest

import surefoot
from surefoot import MDPError
from surefoot.tabular import MDP

GOOD = {
    "P": [[[1, 0], [0, 1]], [[0, 1], [0.5, 0.5]]],
    "r": [[0, 0], [1, 2]],
    "gamma": 0.5,
    "rho": [1, 0],
}
BEST = 1.6  # V(0) = V(1)/2 and V(1) = 2 + (V(0) + V(1))/4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[[1, 0], [0, 1]], [[0, 1], [0.5, 0.4]]]}, r"P\[1, 1\] sums to 0.9"),
        ({"P": [[[1, 0], [-1, 2]], [[0, 1], [0, 1]]]}, r"P\[0, 1, 0\] is -1"),
        ({"P": [[1, 0], [0, 1]]}, r"P has shape \(2, 2\)"),
        ({"P": [[[1, 0], [1]]]}, "not a rectangular array"),
        ({"r": [0, 1]}, r"r has shape \(2,\)"),
        ({"r": [[0, 0], [np.nan, 0]]}, r"r\[1, 0\] is nan"),
        ({"rho": [0.5, 0.4]}, "rho sums to 0.9"),
        ({"rho": [2, -1]}, r"rho\[1\] is -1"),
        ({"gamma": 1.1}, "gamma must be"),
        ({"gamma": 1}, "no ending can be reached from state 0"),
        ({"terminal": [5]}, "terminal must be"),
        ({"observation": [0, 0.5]}, r"observation\[1\] is 0.5"),
    ],
)
def test_a_malformed_mdp_is_refused_by_entry(change, message):
    with pytest.raises(MDPError, match=message):
        MDP(**GOOD | change)


def test_questions_with_no_answer():
    with pytest.raises(MDPError, match=r"logits has shape .* calls for \(2, 2\)"):
        MDP(**GOOD).objective([0, 0])
    looping = MDP(**GOOD | {"gamma": 1, "terminal": [[0, 0], [0, 1]]})
    with pytest.raises(MDPError, match="optimum is infinite"):
        looping.optimal_objective()
    with pytest.raises(MDPError, match="hidden state"):
        MDP.from_gymnasium("Taxi-v4", fickle_passenger=True)


def test_every_way_to_mark_an_ending_agrees():
    into_one = np.broadcast_to([False, True], (2, 2, 2))
    rewards = {"r": [[-1, 3], [7, 7]]}
    for terminal in ([1], [False, True], [[0, 1], [0, 0]], into_one):
        mdp = MDP(**GOOD | rewards, terminal=terminal)
        assert mdp.objective(np.zeros((2, 2))) == pytest.approx(1 / 0.75)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(encoding, tmp_path):
    content = {"Title": "mine"} | {key.upper(): value for key, value in GOOD.items()}
    path = tmp_path / "mdp.JSON"
    path.write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert MDP.from_file(path).optimal_objective() == pytest.approx(BEST)
    assert MDP.from_file(path, gamma=0).optimal_objective() == 0


def test_an_npz_file_loads_and_trains(tmp_path):
    np.savez(tmp_path / "mdp.npz", **GOOD)
    run = surefoot.train(str(tmp_path / "mdp.npz"), steps=20_000)
    assert run.metrics[-1]["exact_objective"] == pytest.approx(BEST, abs=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"P": 1, "p": 2}', "gives P twice"),
        ('{"gama": 1}', "Did you mean 'gamma'"),
        ('{"P": 1}', "lacks r and rho"),
        ("[]", "one JSON object"),
        ("{", "not valid JSON"),
    ],
)
def test_a_wrong_file_is_explained(content, message, tmp_path):
    (tmp_path / "mdp.json").write_text(content)
    with pytest.raises(MDPError, match=message):
        MDP.from_file(tmp_path / "mdp.json")


def test_a_pickle_inside_an_npz_file_is_not_loaded(tmp_path):
    np.savez(tmp_path / "mdp.npz", **GOOD | {"r": np.array([object()])})
    with pytest.raises(MDPError, match="not valid NPZ"):
        MDP.from_file(tmp_path / "mdp.npz")
