"""Policy-gradient reinforcement learning that measures its own step size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surefoot.errors import (
    EnvError,
    MDPError,
    NonFiniteError,
    RunFolderError,
    SettingError,
    SpaceError,
    SurefootError,
)
from surefoot.settings import Settings

if TYPE_CHECKING:
    from surefoot import tabular, theory
    from surefoot.diagnosis.finding import Finding
    from surefoot.files.onnx_export import export
    from surefoot.parts.envs.kinds import JaxEnv
    from surefoot.parts.policy import Policy
    from surefoot.reporting.page import report
    from surefoot.runs.api import load, resume, train
    from surefoot.runs.result import Run, Seeds
    from surefoot.training.evaluation import Evaluation, evaluate

__all__ = [
    "EnvError",
    "Evaluation",
    "Finding",
    "JaxEnv",
    "MDPError",
    "NonFiniteError",
    "Policy",
    "Run",
    "RunFolderError",
    "Seeds",
    "SettingError",
    "Settings",
    "SpaceError",
    "SurefootError",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "tabular",
    "theory",
    "train",
]

# These import JAX, which the command line's help must not wait for.
_LAZY = {
    "Evaluation": "training.evaluation",
    "Finding": "diagnosis.finding",
    "JaxEnv": "parts.envs.kinds",
    "Policy": "parts.policy",
    "Run": "runs.result",
    "Seeds": "runs.result",
    "evaluate": "training.evaluation",
    "export": "files.onnx_export",
    "load": "runs.api",
    "report": "reporting.page",
    "resume": "runs.api",
    "train": "runs.api",
}


def __getattr__(name: str) -> Any:
    if name in ("tabular", "theory"):
        return import_module(f"surefoot.{name}")
    if name in _LAZY:
        return getattr(import_module(f"surefoot.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'surefoot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
