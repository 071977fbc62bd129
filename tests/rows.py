"""Made-up runs, whose diagnosis is known."""

import numpy as np

from surefoot import Settings
from surefoot.algorithms import KFAC
from surefoot.diagnostics.run_log import RunLog
from surefoot.envs.loading import open_env
from surefoot.io.config import config_of
from surefoot.io.run_folder import RunFolder, json_line
from tests.toy_envs import Counting

SPEC, DEFAULT = open_env(Counting).spec, KFAC()
SETTINGS = {"num_envs": 8, "rollout_steps": 64, "epochs": 4, "minibatches": 16, "gae_lambda": 0.8}


def made_up(count=200, *, env="Task-v0", settings=(), continuous=0, algorithm=DEFAULT, **columns):
    """A healthy run, but for the `columns`: constants, or functions of the share that is done."""
    done, noise = np.linspace(0, 1, count), np.random.default_rng(0).normal(size=count)
    healthy = {
        "episode_return": 100 * np.minimum(3 * done, 1) + noise,
        **{"episode_length": 50, "reward": 1 + done, "reward_spread": 1, "objective": done},
        **{"episode_return_std": 1},
        **{"kl": 0.03, "step_size": 0.1, "slope": noise, "entropy": 1 - done / 2},
        **{"explained_variance": 0.9, "saturation": 0.1, "smoothness": 3},
        **{"grad_norm_sq": 1, "grad_variance": 2, "noise_scale": 1000},
    }
    given = {name: each(done) if callable(each) else each for name, each in columns.items()}
    update = np.arange(1, count + 1)
    counters = {"update": update, "step": 512 * update, "episodes": 10 * update, "seconds": update}
    table = counters | healthy | given
    lists = (np.broadcast_to(each, count).tolist() for each in table.values())
    chosen = SETTINGS | {"step_rule": "measured", "exploration": "paced"} | dict(settings)
    config = config_of(env, Settings(**{"algo": "kfac"} | chosen), algorithm, SPEC)
    config |= {"continuous_actions": continuous, "given": list(settings)}
    rows = [dict(zip(table, row, strict=True)) for row in zip(*lists, strict=True)]
    return RunLog(config, rows, is_finished=True)


def written(record, path, mean=None):
    """With a `mean`, the run is finished."""
    folder = RunFolder(path)
    with folder.in_use(record.config, is_new=True):
        (path / "metrics.jsonl").write_bytes(b"".join(map(json_line, record.rows)))
        if mean is not None:
            bound = {"bound": 2.0, "certificate": False, "caveats": ["made up"]}
            evaluation = {"mean": mean, "low": mean - 1, "high": mean + 1}
            folder.write_summary({"evaluation": evaluation, "stationarity": bound})
    return path
