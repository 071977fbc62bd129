import atexit
import os
import tempfile

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
# Two test processes may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Most of the suite's time is compiling. This gives slower programs in half the time.
_QUICK = [
    "--xla_backend_optimization_level=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
    "--xla_cpu_parallel_codegen_split_count=2",
]
os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK))

# And its processes share what they compile. A size limit makes JAX lock the folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory()
    atexit.register(_CACHE.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**32)
jax.config.update("jax_compilation_cache_max_size", 2**32)
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def foreign_jax_code():
    """Other people's JAX code may rely on NumPy's broadcasting."""
    with jax.numpy_rank_promotion("allow"):
        yield
