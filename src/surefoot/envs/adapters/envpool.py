"""EnvPool's envs, which are Gymnasium vector envs that take their seed when they are built."""

from typing import Any

from surefoot.errors import EnvError, suggestion
from surefoot.user_code import import_extra


def make_envpool(env_id: str, **kwargs: Any) -> Any:
    envpool = import_extra("envpool", "EnvPool envs", "envpool")
    if env_id not in envpool.list_all_envs():
        hint = suggestion(env_id, sorted(envpool.list_all_envs()))
        raise EnvError(f"EnvPool has no env {env_id!r}.{hint}")
    return envpool.make_gymnasium(env_id, **kwargs)


def is_pool(env: Any) -> bool:
    if not (hasattr(env, "async_reset") and hasattr(env, "config")):
        return False
    if env.is_async:
        raise EnvError("EnvPool's batch_size must equal its num_envs. Leave batch_size out.")
    return True


def time_limit(pool: Any) -> int | None:
    limit = pool.config["max_episode_steps"]
    return limit if limit < 2**31 - 1 else None
