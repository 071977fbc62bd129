"""What a report knows of one run, whether it is finished, under way or crashed."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from surefoot.diagnostics.finding import Finding
from surefoot.diagnostics.rules import MIN_UPDATES, coverage, diagnose
from surefoot.diagnostics.run_log import RunLog
from surefoot.diagnostics.sentences import coverage_sentences, outcome_sentences
from surefoot.diagnostics.stationarity import stationarity_of
from surefoot.errors import RunFolderError
from surefoot.io.config import env_name
from surefoot.io.run_folder import RunFolder
from surefoot.settings import Settings

_NOT_PART_OF_METHOD = (
    *("seed", "workers", "ray", "devices", "callback", "tensorboard"),
    *("eval_episodes", "eval_every", "reference"),
)


@dataclass(frozen=True)
class RunView:
    name: str
    log: RunLog
    summary: dict[str, Any] | None
    """None until the run has finished."""
    times: dict[str, float]
    error: str | None = None

    @classmethod
    def saved_in(cls, path: str | Path) -> Self:
        folder = RunFolder(path)
        config, summary, times = folder.read_config(), folder.read_summary(), {}
        config["settings"] = asdict(Settings()) | config["settings"]
        with suppress(RunFolderError):  # the logs are worth seeing without it
            times = folder.read_checkpoint()["metrics"]["times"]
        log = RunLog(
            config,
            folder.read_metrics(),
            summary is not None,
            summary or {},
            folder.read_behaviour(),
            folder.path,
        )
        return cls(str(path), log, summary, times, folder.read_error())

    @property
    def env(self) -> str:
        return env_name(self.log.config)

    @property
    def method(self) -> dict[str, Any]:
        """What runs that differ only by their seed have in common."""
        settings = self.log.settings.items()
        method = {k: v for k, v in settings if k not in _NOT_PART_OF_METHOD}
        own = {} if method["algo"] == self.log.algorithm_name else self.log.traits["fields"]
        return {"env": self.env} | own | method | {"algo": self.log.algorithm_name}

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.log)

    @property
    def outcome(self) -> list[str]:
        return outcome_sentences(self.log.outcome)

    @property
    def coverage(self) -> list[str]:
        return coverage_sentences(coverage(self.log))

    @property
    def is_long_enough(self) -> bool:
        return len(self.log.rows) >= MIN_UPDATES

    @property
    def needs_attention(self) -> bool:
        return bool(self.error or self.findings)

    @property
    def evaluation(self) -> dict[str, Any] | None:
        return self.summary and self.summary["evaluation"]

    @cached_property
    def bound(self) -> dict[str, Any]:
        if self.summary or not self.log.rows:
            return self.summary["stationarity"] if self.summary else {}
        return asdict(stationarity_of(self.log, None))

    @property
    def status(self) -> str:
        return "finished" if self.summary else "crashed" if self.error else "unfinished"


def by_method(views: list[RunView]) -> dict[str, list[RunView]]:
    """Each group is named by what sets it apart from the others."""
    groups: dict[str, list[RunView]] = {}
    for view in views:
        groups.setdefault(json.dumps(view.method), []).append(view)
    methods = [group[0].method for group in groups.values()]
    differing = [key for key in methods[0] if any(m.get(key) != methods[0][key] for m in methods)]

    def named(keys: list[str]) -> list[str]:
        shown = [key for key in keys if key not in ("env", "algo")]
        return [
            " ".join([m["env"], m["algo"], *(f"{k}={m.get(k)}" for k in shown)]) for m in methods
        ]

    # Many defaults follow from one choice, so keys are added only while they tell more apart.
    keys: list[str] = []
    for key in differing:
        if len(set(named([*keys, key]))) > len(set(named(keys))):
            keys.append(key)
    return dict(zip(named(keys), groups.values(), strict=True))
