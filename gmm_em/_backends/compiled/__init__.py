"""The numba kernels, such as ``compiled.matrices.factor_stack(...)``.

A module is imported, and with it numba, when it is first used; a kernel is then compiled, or
read from disk, when it is first called. Kernels compute in float64, write into arrays that the
caller owns and release the GIL.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gmm_em._backends.compiled import (
        clustering,
        constraints,
        fused,
        matrices,
        quantiles,
        screening,
    )

__all__ = ["clustering", "constraints", "fused", "matrices", "quantiles", "screening"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    from gmm_em._backends.compiled.compiling import compiling

    with compiling():
        return import_module(f"{__name__}.{name}")
