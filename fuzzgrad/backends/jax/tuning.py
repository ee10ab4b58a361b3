"""Keeps JAX quick and small over thousands of shapes that it sees once. None of this goes into a script."""

from __future__ import annotations

import itertools
import os
from functools import cache
from types import ModuleType

# Op by op, nearly all the time goes into generating code for tiny kernels; these cut it to a third. Each has the
# value for that, and XLA's default, which the jit mode restores since there the compiler is what is under test.
_CODEGEN = {"xla_backend_optimization_level": (0, 3), "xla_cpu_use_fusion_emitters": (False, True)}
# The shortcut compiles one larger module, which these speed up further.
_ONE_MODULE = {"xla_cpu_parallel_codegen_split_count": 1, "xla_llvm_disable_expensive_passes": True}
# XLA aborts on a flag that it does not know, so they are set only for releases that are known to have them.
_RELEASES = ((0, 10),)
_PROGRAMS_CACHED = 40
_prepared = itertools.count(1)


@cache
def set_flags(driver: ModuleType) -> None:
    """XLA reads its flags at the first computation. A user's own are left as they are."""
    # Noting which line of Python made each op takes a quarter of the time of lowering.
    driver.jax.config.update("jax_traceback_in_locations_limit", 0)
    if "XLA_FLAGS" in os.environ or driver.jax.__version_info__[:2] not in _RELEASES:
        return
    flags = [f"--{name}={str(quick).lower()}" for name, (quick, _) in _CODEGEN.items()]
    os.environ["XLA_FLAGS"] = " ".join([*flags, "--xla_cpu_multi_thread_eigen=false"])
    try:
        driver.jax.devices()
    finally:
        del os.environ["XLA_FLAGS"]  # A child process must choose for itself.
    driver.COMPILER_OPTIONS.update({name: default for name, (_, default) in _CODEGEN.items()})


def quickest_options(driver: ModuleType) -> dict[str, int | bool]:
    known = driver.jax.__version_info__[:2] in _RELEASES
    return {name: quick for name, (quick, _) in _CODEGEN.items()} | _ONE_MODULE if known else {}


def limit_caches(driver: ModuleType) -> None:
    """JAX keeps every kernel, at some megabytes and dozens of memory maps for each program."""
    if next(_prepared) % _PROGRAMS_CACHED == 0:
        driver.jax.clear_caches()
