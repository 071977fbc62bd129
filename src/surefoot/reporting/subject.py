"""What a report knows of one run, whether it is finished, under way or crashed."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from surefoot.diagnosis.finding import Finding
from surefoot.diagnosis.record import Record
from surefoot.diagnosis.rules import FEWEST_UPDATES, diagnose
from surefoot.errors import RunFolderError
from surefoot.files.run_folder import RunFolder
from surefoot.settings import Settings
from surefoot.training.stationarity import stationarity_of

_NOT_OF_THE_METHOD = (
    "seed",
    "workers",
    "ray",
    "devices",
    "callback",
    "tensorboard",
    "eval_episodes",
)


@dataclass(frozen=True)
class Subject:
    name: str
    record: Record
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
        record = Record(config, folder.read_metrics(), is_finished=summary is not None)
        return cls(str(path), record, summary, times, folder.read_error())

    @property
    def env(self) -> str:
        env = self.record.config.get("env")
        return env.get("python_object", "") if isinstance(env, dict) else str(env)

    @property
    def method(self) -> dict[str, Any]:
        """What runs that differ only by their seed have in common."""
        settings = self.record.settings.items()
        return {"env": self.env} | {k: v for k, v in settings if k not in _NOT_OF_THE_METHOD}

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.record)

    @property
    def is_long_enough(self) -> bool:
        return len(self.record.rows) >= FEWEST_UPDATES

    @property
    def is_troubled(self) -> bool:
        return bool(self.error or self.findings)

    @property
    def evaluation(self) -> dict[str, Any] | None:
        return self.summary and self.summary["evaluation"]

    @cached_property
    def bound(self) -> dict[str, Any]:
        if self.summary or not self.record.rows:
            return self.summary["stationarity"] if self.summary else {}
        settings = Settings(
            **{each.name: self.record.settings[each.name] for each in fields(Settings)}
        )
        return asdict(stationarity_of(self.record.rows, settings, None))

    @property
    def status(self) -> str:
        return "finished" if self.summary else "crashed" if self.error else "unfinished"


def by_method(subjects: list[Subject]) -> dict[str, list[Subject]]:
    """Each group is named by what sets it apart from the others."""
    groups: dict[str, list[Subject]] = {}
    for subject in subjects:
        groups.setdefault(json.dumps(subject.method), []).append(subject)
    methods = [group[0].method for group in groups.values()]
    differing = [key for key in methods[0] if any(m.get(key) != methods[0][key] for m in methods)]

    def named(keys: list[str]) -> list[str]:
        return [
            " ".join(
                [
                    m["env"],
                    m["algo"],
                    *(f"{k}={m.get(k)}" for k in keys if k not in ("env", "algo")),
                ]
            )
            for m in methods
        ]

    # Many defaults follow from one choice, so keys are added only while they tell more apart.
    keys: list[str] = []
    for key in differing:
        if len(set(named([*keys, key]))) > len(set(named(keys))):
            keys.append(key)
    return dict(zip(named(keys), groups.values(), strict=True))
