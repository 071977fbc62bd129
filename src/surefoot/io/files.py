"""Replacing a file in one step."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from surefoot.errors import SettingError

CONFIG = "config.json"


@contextmanager
def replacing(path: Path, draft: Path) -> Iterator[None]:
    """Write `draft` inside. A reader sees the old file or the new one, even after a power cut.

    A link at either name is replaced, and what it points to is left alone.
    """
    draft.unlink(missing_ok=True)
    try:
        draft.touch(exist_ok=False)
        yield
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Where to write a file that the user has named. It takes that name if the block succeeds.

    A link is followed as usual, except in a run's folder, which may have come from someone else.
    """
    try:
        target = path if (path.parent / CONFIG).is_file() else path.resolve()
        is_link = target.is_symlink()
        if not is_link and path.exists() and not path.is_file():  # such as a pipe
            yield path
            return
        draft = target.with_name(f".{secrets.token_hex(4)}.partial{path.suffix}")
        with replacing(target, draft):
            if not is_link and target.exists():
                shutil.copymode(target, draft)
            yield draft
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error.strerror or error}.") from error
