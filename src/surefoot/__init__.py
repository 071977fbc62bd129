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
    from surefoot import algorithms, tabular, theory
    from surefoot.api import last_run, load, resume, train
    from surefoot.diagnostics.finding import Finding
    from surefoot.diagnostics.report import report
    from surefoot.envs.sources import JaxEnv
    from surefoot.evaluation.estimates import Comparison, Evaluation
    from surefoot.evaluation.measuring import compare, evaluate, rollout
    from surefoot.io.onnx_export import export
    from surefoot.policies.policy import Policy
    from surefoot.training.result import Run, Seeds

__all__ = [  # noqa: RUF022 (in the order of the API reference)
    "train", "resume", "load", "last_run", "evaluate", "compare", "rollout", "report", "export",
    "Settings", "Run", "Seeds", "Policy", "Evaluation", "Comparison", "Finding", "JaxEnv",
    "SurefootError", "SettingError", "EnvError", "SpaceError", "NonFiniteError", "MDPError",
    "RunFolderError", "algorithms", "tabular", "theory",
]  # fmt: skip

# These import JAX, which the command line's help must not wait for.
_LAZY = {
    "api": ("train", "resume", "load", "last_run"),
    "diagnostics.report": ("report",),
    "diagnostics.finding": ("Finding",),
    "envs.sources": ("JaxEnv",),
    "evaluation.estimates": ("Evaluation", "Comparison"),
    "evaluation.measuring": ("evaluate", "compare", "rollout"),
    "io.onnx_export": ("export",),
    "policies.policy": ("Policy",),
    "training.result": ("Run", "Seeds"),
}


def __getattr__(name: str) -> Any:
    if name in ("algorithms", "tabular", "theory"):
        return import_module(f"surefoot.{name}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"surefoot.{module}"), name)
    raise AttributeError(f"module 'surefoot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
