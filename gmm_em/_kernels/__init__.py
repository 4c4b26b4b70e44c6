"""The numba kernels. Each is imported and compiled, or read from disk, when first used.

``_kernels.cholesky(...)`` calls the kernel of that name. Kernels take float64 arrays,
write into arrays that the caller owns and release the GIL.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_MODULES = {
    "dense_pass": "fused",
    "shared_pass": "fused",
    "diagonal_pass": "fused",
    "dense_pass_with_gaps": "fused",
    "diagonal_pass_with_gaps": "fused",
    "whiten_stack": "matrices",
    "find_below_floor": "matrices",
    "is_lower_triangular": "matrices",
    "move_centres": "matrices",
    "k_means": "clustering",
    "constrain": "constraints",
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _MODULES:
        raise AttributeError(name)
    kernel = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    globals()[name] = compiled = kernel.compile(name)
    return compiled
