"""Starting, resuming and loading a run."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, overload

from surefoot.errors import SettingError
from surefoot.files.run_folder import RunFolder
from surefoot.files.saved_policy import policy_in
from surefoot.parts.policy import Policy
from surefoot.runs.result import Run, Seeds
from surefoot.runs.seeds import carry_seeds_on, start_seeds
from surefoot.runs.session import Watcher
from surefoot.runs.single import carry_one_on, recorded, start_one
from surefoot.runs.venue import venue_for
from surefoot.settings import RESUMABLE, Settings, validated


@overload
def train(
    env: Any, *, seeds: None = None, out: str | Path | None = None, **settings: Any
) -> Run: ...
@overload
def train(env: Any, *, seeds: int, out: str | Path | None = None, **settings: Any) -> Seeds: ...
def train(env: Any, *, out: str | Path | None = None, **settings: Any) -> Run | Seeds:
    """Train a policy on `env`, evaluate it, and save the run in the new folder `out` if given.

    `env` is an id, `module:Id`, `file.py:factory`, `gymnax/ID`, `brax/ID`, `envpool/ID`, a factory,
    a Gymnasium env or vector env, a pure-JAX env or a finite MDP. The settings are the fields of
    `surefoot.Settings`, such as `algo` and `steps`; each that is left out is chosen for you.
    """
    folder = None if out is None else partial(RunFolder, out)
    return start(env, validated(Settings, settings), folder)


def resume(run: str | Path, **given: Any) -> Any:
    """Go on with a saved run from its last checkpoint, and return what `train` would have.

    `steps` is a new total. Give your own code again, such as `env`: a run's files choose none.
    """
    return carry_on(RunFolder(run), given)


def load(run: str | Path, *, best: bool = False, actor: Any = None) -> Policy:
    """The last or the best policy of a saved run. Give `actor` again if it was your own."""
    return policy_in(RunFolder(run).read_checkpoint(), actor, best)


def start(
    env: Any,
    settings: Settings,
    name_folder: Callable[[], RunFolder] | None,
    watcher: Watcher | None = None,
) -> Run | Seeds:
    with venue_for(env, settings) as venue:
        return (start_seeds if settings.seeds else start_one)(venue, settings, name_folder, watcher)


def carry_on(
    folder: RunFolder, given: Mapping[str, Any], watcher: Watcher | None = None
) -> Run | Seeds:
    validated(Settings, {name: value for name, value in given.items() if name != "env"})
    if fixed := sorted(given.keys() - {"env", *RESUMABLE}):
        raise SettingError(
            f"A resumed run keeps its {fixed[0]}. To change it, train a new run with start_from."
        )
    env, settings = recorded(folder.read_config(), given)
    with venue_for(env, settings) as venue:
        return (carry_seeds_on if settings.seeds else carry_one_on)(venue, folder, given, watcher)
