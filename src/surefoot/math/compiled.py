"""`jax.jit`, with the compiler's options that suit Surefoot's small programs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has it; XLA stops at 256
    "xla_cpu_parallel_codegen_split_count": 2,  # the programs compile side by side already
    # LLVM's higher levels take ten times as long over random numbers, and gain no speed here.
    "xla_backend_optimization_level": 1,
}


def compiled(function: Callable[..., Any], static: Sequence[int] = ()) -> Callable[..., Any]:
    """Only for an outermost call. It starts JAX's backend, so it is no decorator."""
    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, static_argnums=static, compiler_options=options)
