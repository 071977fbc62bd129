"""What a call into Surefoot changes in its process, and then puts back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.user_code import temporary_import_path


@contextmanager
def public_call() -> Iterator[None]:
    # JAX starts every backend at once, and would claim most of a GPU that the run may never use.
    with temporary_import_path(), default_variable("XLA_PYTHON_CLIENT_PREALLOCATE", "false"):
        yield


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable, unless the user has."""
    is_ours = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(name, None)
