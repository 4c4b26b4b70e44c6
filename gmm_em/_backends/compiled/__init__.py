"""The numba kernels, such as ``compiled.matrices.factor_stack(...)``.

A module is imported, and with it numba, when it is first used; a kernel is then compiled, or
read from disk, when it is first called. Kernels write into arrays that the caller owns, and
release the GIL. They compute in float64, but for those of `in_float32`.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from gmm_em._runtime.imports import eager_imports
lazy from gmm_em._backends.compiled.compiling import Kernel, compiling

if TYPE_CHECKING:
    from gmm_em._backends.compiled import (
        clustering,
        columns,
        constraints,
        fused,
        matrices,
        quantiles,
        screening,
        shortlisted,
        trials,
    )

__all__ = [
    "clustering",
    "columns",
    "constraints",
    "fused",
    "matrices",
    "quantiles",
    "screening",
    "shortlisted",
    "trials",
]


def compile_kernels() -> None:
    """Compile every kernel now and keep it on disk, so that no later fit waits for the compiler.

    This is for building a container's image. The code suits this machine's processor, and
    another kind compiles its own. ``NUMBA_CACHE_DIR`` says where it is kept.
    """
    for name in __all__:
        __getattr__(name)
    in_float32("fused")
    for kernel in Kernel.instances:
        kernel.load()


@cache
def in_float32(name: str) -> ModuleType:
    """The copy of one of the pass's modules that computes in float32."""
    return _imported(f"single.{name}")


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return _imported(name)


def _imported(name: str) -> ModuleType:
    with eager_imports(), compiling():
        return import_module(f"{__name__}.{name}")
