"""The folder that holds one run."""

import itertools
import json
import math
import re
import shutil
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from surefoot.errors import RunFolderError
from surefoot.io.archive import archive_bytes, read_archive
from surefoot.io.files import CONFIG, replacing
from surefoot.io.migrations import FORMAT_VERSION, upgrade_checkpoint, upgrade_config
from surefoot.settings import Settings, StrPath, validated
from surefoot.user_code import working_folder

type Row = dict[str, Any]
"""One update's metrics."""

METRICS, EPISODES, TENSORBOARD = "metrics.jsonl", "episodes.jsonl", "tensorboard"

_SUMMARY, _LOCK, _DRAFT = "summary.json", "lock", "draft.partial"
_ERROR, _BEHAVIOUR, _CHOSEN = "error.txt", "behaviour.json", "chosen.safetensors"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)\.safetensors")
_REPLAY_BLOCK = re.compile(r"replay-(\d+)\.safetensors")
_CHECKPOINTS_KEPT = 2
_ROW_KEYS = {"update", "step", "seconds", "episodes", "episode_return"}
_RESUMABLE = " Its last checkpoint is whole: make room, and resume."


class RunFolder:
    def __init__(self, path: StrPath, *, numbered: bool = False) -> None:
        """If `numbered`, a new run takes the first of `path-1`, `path-2` and so on that is free."""
        self._given, self._is_numbered = Path(path).expanduser(), numbered
        self.root = working_folder() / self._given
        """Absolute, since an env may change the working folder."""
        self._outer: RunFolder | None = None
        self._unwritten_config: dict[str, Any] | None = None
        self._changing = threading.Lock()
        self._saved_blocks: list[str] = []
        """The replay's blocks that the newest checkpoint counts on."""

    @property
    def path(self) -> Path:
        """As it was given, so long as that still leads here."""
        return self._given if self._given.absolute() == self.root else self.root

    @property
    def name(self) -> str:
        """Without the folders above the run, which a shared file should not give away."""
        return (
            "/".join(self.root.parts[-2:]) if self.root.name.startswith("seed-") else self.root.name
        )

    @contextmanager
    def in_use(self, config: dict[str, Any], *, is_new: bool) -> Iterator[None]:
        """Note an error. A new run is created and locked here, and a saved one is left as it is
        until `begin_changes`, so that a command that fails changes nothing."""
        self._unwritten_config = config
        with ExitStack() as stack:
            if is_new:
                self._create()
                stack.enter_context(self.locked())
                self._require_free()
                self.begin_changes()
            try:
                yield
            except Exception as error:
                if is_new and not any(each.read_metrics() for each in self.single_runs()):
                    self._discard()
                elif self._unwritten_config is None:
                    with suppress(RunFolderError):  # it must not hide the error itself
                        text = "".join(traceback.format_exception_only(error))
                        self._replace(_ERROR, text.encode(errors="replace"))
                raise

    def begin_changes(self) -> None:
        """Write the config of the run in use, and forget how that run last ended."""
        if self._outer:
            self._outer.begin_changes()
        with self._changing, self.writing():
            if self._unwritten_config is not None:
                config = {"format_version": FORMAT_VERSION} | self._unwritten_config
                self._replace(CONFIG, json_line(config, indent=2))
                for name in (_SUMMARY, _ERROR, _BEHAVIOUR, _CHOSEN):
                    (self.root / name).unlink(missing_ok=True)
                self._unwritten_config = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its process dies, so none is ever stale."""
        lock = FileLock(self.root / _LOCK, blocking=False)
        inner = [self.root / TENSORBOARD, *self.root.glob("seed-*")]
        for link in filter(Path.is_symlink, inner):
            raise RunFolderError(f"{link} is a link, and nothing is written through one.")
        with self.writing():
            if (self.root / _LOCK).is_symlink():
                (self.root / _LOCK).unlink()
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
        for inner in (self.root / TENSORBOARD, *(f.root for f in self.seed_folders().values())):
            shutil.rmtree(inner, ignore_errors=True)
        for path in (*self._checkpoints(), *(self.root / n for n in (METRICS, EPISODES, CONFIG))):
            path.unlink(missing_ok=True)

    def write_summary(
        self,
        summary: dict[str, Any],
        behaviour: dict[str, Any] | None = None,
        chosen: dict[str, Any] | None = None,
    ) -> None:
        """`chosen` is the policy to hand back, unless that is the checkpoint's own."""
        self.begin_changes()
        if chosen:
            self._replace(_CHOSEN, archive_bytes(chosen))
        if behaviour:
            self._replace(_BEHAVIOUR, json_line(behaviour))
        self._replace(_SUMMARY, json_line(summary, indent=2))

    def read_chosen(self) -> dict[str, Any] | None:
        try:
            return read_archive(path) if (path := self.root / _CHOSEN).exists() else None
        except RunFolderError as fault:
            advice = (
                "`surefoot resume` chooses again, and --last or last=True takes the last iterate."
            )
            raise RunFolderError(f"{fault} {advice}") from fault

    def read_behaviour(self) -> dict[str, Any] | None:
        return _read_json(path) if (path := self.root / _BEHAVIOUR).exists() else None

    def read_summary(self) -> dict[str, Any] | None:
        return _read_json(path) if (path := self.root / _SUMMARY).exists() else None

    def read_error(self) -> str | None:
        path = self.root / _ERROR
        # Through a link, it would put some other file's text into a report.
        is_own = path.is_file() and not path.is_symlink()
        return path.read_text("utf-8", "replace").strip() if is_own else None

    def write_checkpoint(self, content: dict[str, Any]) -> None:
        path = self.root / f"checkpoint-{content['metrics']['updates']:08}.safetensors"
        if replay := content.get("replay"):
            content = content | {
                "replay": replay | {"blocks": self._write_blocks(replay["blocks"])}
            }
        self._replace(path.name, archive_bytes({"format_version": FORMAT_VERSION} | content))
        # Any that seem newer were damaged, and passed over.
        found = self._checkpoints()
        for stale in found[: found.index(path)] + found[found.index(path) + _CHECKPOINTS_KEPT :]:
            stale.unlink()
        if replay:
            self._keep_blocks(list(replay["blocks"]))

    def with_replay(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """The checkpoint with the blocks of its replay, which only training needs."""
        if not (replay := checkpoint.get("replay")):
            return checkpoint
        blocks = {}
        for first in reversed(replay["blocks"]):
            try:
                blocks[first] = read_archive(self.root / _block_name(first))["rows"]
            except RunFolderError as fault:
                message = f"{fault} The run goes on without the steps up to those in its replay."
                warnings.warn(message, stacklevel=1)
                break
        blocks = dict(reversed(blocks.items()))
        self._saved_blocks = list(blocks)
        return checkpoint | {"replay": replay | {"blocks": blocks}}

    def _write_blocks(self, blocks: dict[str, Any]) -> list[str]:
        for first in blocks.keys() - self._saved_blocks:
            self._replace(_block_name(first), archive_bytes({"rows": blocks[first]}))
        return list(blocks)

    def _keep_blocks(self, newest: list[str]) -> None:
        """Delete those that neither this checkpoint nor the one before counts on."""
        needed, self._saved_blocks = {*self._saved_blocks, *newest}, newest
        for path in self.root.glob("replay-*"):
            if (match := _REPLAY_BLOCK.fullmatch(path.name)) and match[1] not in needed:
                path.unlink()

    def read_config(self) -> dict[str, Any]:
        if not self.has_config:
            raise RunFolderError(f"{self.path} is not a run folder: it has no {CONFIG}.")
        return read_config(self.root / CONFIG)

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
        """Without any damaged line, or a last one that is still being written."""
        rows = [_parsed(line) for line in self._lines(METRICS)]
        whole = [row for row in rows if row.keys() >= _ROW_KEYS]
        if damaged := len(rows) - len(whole):
            message = f"{self.path / METRICS} has {damaged} damaged line(s), which are skipped."
            warnings.warn(message, stacklevel=1)
        return whole

    def open_log(self, name: str, counter: str, last: int) -> IO[bytes]:
        """For appending, after the rows whose `counter` is at most `last`."""
        lines = self._lines(name)
        while lines and (_parsed(lines[-1]).get(counter) or math.inf) > last:
            lines.pop()
        self._replace(name, b"".join(line + b"\n" for line in lines))
        with self.writing():
            return (self.root / name).open("ab")

    def _lines(self, name: str) -> list[bytes]:
        path = self.root / name
        *lines, _ = (path.read_bytes() if path.is_file() else b"").split(b"\n")
        return [line for line in lines if line.strip()]

    def seed_folders(self) -> dict[int, RunFolder]:
        """Empty unless this is a run of several seeds."""
        settings = self.read_config()["settings"]
        chosen = validated(Settings, {name: settings.get(name) for name in ("seed", "seeds")})
        seeds = range(chosen.seed, chosen.seed + (chosen.seeds or 0))
        return {seed: self.seed_folder(seed) for seed in seeds}

    def seed_folder(self, seed: int) -> RunFolder:
        folder = RunFolder(self._given / f"seed-{seed}")
        folder.root, folder._outer = self.root / f"seed-{seed}", self
        return folder

    def single_runs(self) -> list[RunFolder]:
        """Its seeds that have been set up, or else itself."""
        return [each for each in self.seed_folders().values() if each.has_config] or [self]

    @property
    def has_config(self) -> bool:
        return (self.root / CONFIG).is_file()

    @property
    def has_begun(self) -> bool:
        """False only if it was killed in the moment between its config and its first checkpoint."""
        return bool(self._checkpoints() or self.read_metrics())

    def _checkpoints(self) -> list[Path]:
        """Newest first."""
        found = (_CHECKPOINT.fullmatch(path.name) for path in self.root.glob("checkpoint-*"))
        by_update = sorted(filter(None, found), key=lambda match: -int(match[1]))
        return [self.root / match[0] for match in by_update]

    def _create(self) -> None:
        given, root = self._given, self.root
        with self.writing():
            for number in itertools.count(1) if self._is_numbered else ():
                self._given, self.root = Path(f"{given}-{number}"), Path(f"{root}-{number}")
                with suppress(FileExistsError):
                    return self.root.mkdir(parents=True)
            self._require_free()
            return self.root.mkdir(parents=True, exist_ok=True)

    def _require_free(self) -> None:
        leftovers = (_LOCK, _DRAFT)
        if self.root.is_file() or any(each.name not in leftovers for each in self.root.glob("*")):
            raise RunFolderError(
                f"{self.path} already exists and is not an empty folder. "
                "Nothing is ever overwritten: choose another, delete it, or resume the run in it."
            )

    def _replace(self, name: str, content: bytes) -> None:
        with self.writing(), replacing(self.root / name, draft := self.root / _DRAFT):
            draft.write_bytes(content)


def _block_name(first: str) -> str:
    return f"replay-{int(first)}.safetensors"


def _parsed(line: bytes) -> Row:
    """Empty unless the line is an object of numbers."""
    with suppress(ValueError, RecursionError, AttributeError):
        row = json.loads(line)
        if all(each is None or isinstance(each, int | float) for each in row.values()):
            return row
    return {}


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
