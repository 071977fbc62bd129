import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, jax
from surefoot._runtime.cache import compilation_cache
from surefoot.process import public_call

with public_call(), compilation_cache():
    print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], jax.jit(lambda x: 2 * x)(3))
print("XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The cache is moved by an XDG variable")
def test_a_damaged_cache_heals_and_a_gpu_is_not_claimed(tmp_path):
    def launch():
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_P"))}
        variables["XDG_CACHE_HOME"] = str(tmp_path)
        command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.stdout.split() == ["false", "6", "False"]
        assert "cache" not in done.stderr

    launch()
    (entry,) = (tmp_path / "surefoot").glob("*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    (orphan := entry.with_name("killed-cache")).touch()
    launch()
    assert entry.stat().st_size == pytest.approx(size, rel=0.1)
    assert not orphan.exists()
