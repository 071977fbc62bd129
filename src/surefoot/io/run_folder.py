"""The folder that holds one run."""

import itertools
import json
import os
import re
import shutil
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from surefoot.errors import RunFolderError
from surefoot.io.archive import archive_bytes, read_archive
from surefoot.io.migrations import FORMAT_VERSION, upgrade_checkpoint, upgrade_config
from surefoot.settings import Settings, StrPath, validated

Row: TypeAlias = dict[str, Any]
"""One update's metrics."""

METRICS, EPISODES, TENSORBOARD = "metrics.jsonl", "episodes.jsonl", "tensorboard"

_CONFIG, _SUMMARY, _LOCK, _DRAFT = "config.json", "summary.json", "lock", "draft.partial"
_ERROR = "error.txt"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)\.safetensors")
_CHECKPOINTS_KEPT = 2
_RESUMABLE = " Its last checkpoint is whole: make room, and resume."


class RunFolder:
    def __init__(self, path: StrPath, *, numbered: bool = False) -> None:
        """If `numbered`, a new run takes the first of `path-1`, `path-2` and so on that is free."""
        self.path, self._is_numbered = Path(path).expanduser(), numbered

    @contextmanager
    def in_use(self, config: dict[str, Any], *, is_new: bool) -> Iterator[None]:
        """Write the config, and note an error. A new run is created and locked here too."""
        with ExitStack() as stack:
            if is_new:
                self._create()
                stack.enter_context(self.locked())
                self._require_free()
            self._replace(_CONFIG, json_line({"format_version": FORMAT_VERSION} | config, indent=2))
            try:
                yield
            except Exception as error:
                if is_new and not any(each.read_metrics() for each in self.single_runs()):
                    self._discard()
                else:
                    with suppress(RunFolderError):  # it must not hide the error itself
                        text = "".join(traceback.format_exception_only(error))
                        self._replace(_ERROR, text.encode())
                raise

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its process dies, so none is ever stale."""
        lock = FileLock(self.path / _LOCK, blocking=False)
        with self.writing():
            try:
                lock.acquire()
            except Timeout:
                raise RunFolderError(f"{self.path} is in use: a run is writing to it.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kept = _RESUMABLE if self._checkpoints() else ""
            raise RunFolderError(f"Cannot write to {self.path}: {error.strerror}.{kept}") from error

    def _discard(self) -> None:
        """Take back what a run wrote before its first update, so that the name is free again."""
        for inner in (self.path / TENSORBOARD, *(f.path for f in self.seed_folders().values())):
            shutil.rmtree(inner, ignore_errors=True)
        for path in (*self._checkpoints(), *(self.path / n for n in (METRICS, EPISODES, _CONFIG))):
            path.unlink(missing_ok=True)

    def forget_ending(self) -> None:
        for name in (_SUMMARY, _ERROR):
            (self.path / name).unlink(missing_ok=True)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._replace(_SUMMARY, json_line(summary, indent=2))

    def read_summary(self) -> dict[str, Any] | None:
        return _read_json(path) if (path := self.path / _SUMMARY).exists() else None

    def read_error(self) -> str | None:
        return path.read_text("utf-8").strip() if (path := self.path / _ERROR).exists() else None

    def write_checkpoint(self, content: dict[str, Any]) -> None:
        path = self.path / f"checkpoint-{content['metrics']['updates']:08}.safetensors"
        self._replace(path.name, archive_bytes({"format_version": FORMAT_VERSION} | content))
        # Any that seem newer were damaged, and passed over.
        found = self._checkpoints()
        for stale in found[: found.index(path)] + found[found.index(path) + _CHECKPOINTS_KEPT :]:
            stale.unlink()

    def read_config(self) -> dict[str, Any]:
        if not self.has_config:
            raise RunFolderError(f"{self.path} is not a run folder: it has no {_CONFIG}.")
        return read_config(self.path / _CONFIG)

    def read_checkpoint(self, *, warn: bool = True) -> dict[str, Any]:
        """The newest that is whole."""
        if seeds := self.seed_folders():
            raise RunFolderError(
                f"{self.path} holds several seeds. Name one, such as {seeds[min(seeds)].path}."
            )
        faults = []
        for path in self._checkpoints():
            try:
                content = read_archive(path)
            except RunFolderError as fault:
                faults.append(str(fault))
            else:
                if faults and warn:
                    warnings.warn(f"{faults[0]} Falling back to {path.name}.", stacklevel=3)
                return upgrade_checkpoint(content)
        raise RunFolderError(" ".join([f"{self.path} has no usable checkpoint.", *faults]))

    def read_usage(self) -> tuple[int, int, float]:
        """Steps, updates and seconds."""
        if not (self.has_config and self.has_begun):
            return 0, 0, 0.0
        saved = self.read_checkpoint(warn=False)
        return saved["tracker"]["steps"], saved["metrics"]["updates"], saved["metrics"]["seconds"]

    def read_metrics(self) -> list[Row]:
        """Without a last line that is still being written, or never will be finished."""
        path = self.path / METRICS
        *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise RunFolderError(f"{path} has a line that is not JSON: {error}.") from error

    def seed_folders(self) -> dict[int, "RunFolder"]:
        """Empty unless this is a run of several seeds."""
        settings = self.read_config()["settings"]
        chosen = validated(Settings, {name: settings.get(name) for name in ("seed", "seeds")})
        seeds = range(chosen.seed, chosen.seed + (chosen.seeds or 0))
        return {seed: self.seed_folder(seed) for seed in seeds}

    def seed_folder(self, seed: int) -> "RunFolder":
        return RunFolder(self.path / f"seed-{seed}")

    def single_runs(self) -> list["RunFolder"]:
        """Its seeds that have been set up, or else itself."""
        return [each for each in self.seed_folders().values() if each.has_config] or [self]

    @property
    def has_config(self) -> bool:
        return (self.path / _CONFIG).is_file()

    @property
    def has_begun(self) -> bool:
        """False only if it was killed in the moment between its config and its first checkpoint."""
        return bool(self._checkpoints() or self.read_metrics())

    def _checkpoints(self) -> list[Path]:
        """Newest first."""
        found = (_CHECKPOINT.fullmatch(path.name) for path in self.path.glob("checkpoint-*"))
        by_update = sorted(filter(None, found), key=lambda match: -int(match[1]))
        return [self.path / match[0] for match in by_update]

    def _create(self) -> None:
        stem = self.path
        with self.writing():
            for number in itertools.count(1) if self._is_numbered else ():
                self.path = Path(f"{stem}-{number}")
                with suppress(FileExistsError):
                    return self.path.mkdir(parents=True)
            self._require_free()
            return self.path.mkdir(parents=True, exist_ok=True)

    def _require_free(self) -> None:
        leftovers = (_LOCK, _DRAFT)
        if self.path.is_file() or any(each.name not in leftovers for each in self.path.glob("*")):
            raise RunFolderError(
                f"{self.path} already exists and is not an empty folder. "
                "Nothing is ever overwritten: choose another, delete it, or resume the run in it."
            )

    def _replace(self, name: str, content: bytes) -> None:
        """A reader sees the old file or the new one, never part of one, even after a power cut."""
        draft = self.path / _DRAFT
        with self.writing():
            try:
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self.path / name)
            finally:
                draft.unlink(missing_ok=True)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RunFolderError(f"{path} is not valid JSON: {error}.") from error


def read_config(path: Path) -> dict[str, Any]:
    config = _read_json(path)
    version = config.get("format_version") if isinstance(config, dict) else None
    if not isinstance(version, int) or not isinstance(config.get("settings"), dict):
        raise RunFolderError(f"{path} lacks the format_version and settings of a Surefoot run.")
    if not 1 <= version <= FORMAT_VERSION:
        raise RunFolderError(
            f"{path} has format version {version}, but this Surefoot reads up to "
            f"{FORMAT_VERSION}. Upgrade Surefoot."
        )
    return upgrade_config(config)


def json_line(value: dict[str, Any], indent: int | None = None) -> bytes:
    return (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode()
