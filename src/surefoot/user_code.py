"""Importing the user's own code by name, and optional packages."""

import hashlib
import importlib
import os
import site
import sys
import sysconfig
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from inspect import Parameter, signature
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.errors import EnvError, MissingPackageError, SettingError, suggestion

Code = str | Callable[..., Any]
"""A function or class, or its name as `file.py:name` or `module:name`."""

shipped_files: dict[Path, Path] = {}
"""In a worker on another machine, where each of the parent's files has been put."""
_added_folders: list[str] = []
_added_modules: list[str] = []
_first_folders: list[Path] = []


def working_folder() -> Path:
    """As it was when the call into Surefoot began, since an env may change it."""
    return _first_folders[-1] if _first_folders else Path.cwd()


def installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return tuple(folder + os.sep for folder in folders)


def is_installed(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return str(file).startswith(installed_folders())


def is_code_name(name: str) -> bool:
    return ":" in name


def resolve(code: Any) -> Any:
    """What `code` names, if it is a string, or else `code` itself."""
    if not isinstance(code, str):
        return code
    where, _, what = code.rpartition(":")
    if not where:
        raise SettingError(f"Expected file.py:name or module:name, but got {code!r}.")
    module = _import_file(Path(where)) if where.endswith(".py") else import_user_module(where)
    if not hasattr(module, what):
        callables = [each for each, value in vars(module).items() if callable(value)]
        raise EnvError(f"{where} has no function {what!r}.{suggestion(what, callables)}")
    return getattr(module, what)


def resolve_function(code: Code) -> Callable[..., Any]:
    if not callable(found := resolve(code)):
        raise EnvError(f"{code} must be a function or a class, but is a {type(found).__name__}.")
    return found


def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """Its annotations are not run, since they may name what only a type checker imports."""
    return signature(function, annotation_format=Format.STRING).parameters


def import_user_module(module: str) -> ModuleType:
    # An installed command, unlike `python`, does not look in the working directory.
    _add_to_import_path(working_folder())
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise EnvError(f"There is no module {module!r}. Install it, or check its name.") from error


def import_extra(module: str, purpose: str, requirements: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"{purpose} need a missing package. Install it with: pip install {requirements}"
        raise MissingPackageError(message) from error


@contextmanager
def temporary_import_path() -> Iterator[None]:
    """The user's code may import its neighbours during a call, and `sys.path` is then put back."""
    before, modules_before = len(_added_folders), len(_added_modules)
    _first_folders.append(Path.cwd())
    try:
        yield
    finally:
        sys.path[:] = [each for each in sys.path if each not in _added_folders[before:]]
        for name in _added_modules[modules_before:]:
            sys.modules.pop(name, None)
        del _added_folders[before:], _added_modules[modules_before:], _first_folders[-1]


def _import_file(given: Path) -> ModuleType:
    """A file runs once, whether it is named or imported, and again only if it has been edited."""
    import cloudpickle

    path = (working_folder() / given).resolve()
    if not (path := shipped_files.get(path, path)).is_file():
        raise EnvError(f"There is no file {given}.")
    _add_to_import_path(path.parent)
    for name, module in list(sys.modules.items()):
        is_candidate = name.rpartition(".")[2] in (path.stem, "__main__")
        file = is_candidate and name not in _added_modules and getattr(module, "__file__", None)
        if file and Path(file).resolve() == path:
            return module
    source = path.read_bytes()
    name = f"_surefoot_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        # Dataclasses in the file look their module up by name while it runs.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # a worker could not import that name
    spec = None if "." in path.stem or path.stem in sys.modules else find_spec(path.stem)
    if _first_folders and spec and spec.origin == str(path):  # for a neighbour that imports it
        sys.modules[path.stem] = sys.modules[name]
        _added_modules.append(path.stem)
    return sys.modules[name]


def _add_to_import_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_folders.append(str(folder))
