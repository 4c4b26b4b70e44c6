"""The numba kernels. Each is imported and compiled, or read from disk, when first used.

``_kernels.k_means(...)`` calls the kernel of that name. Kernels compute in float64,
write into arrays that the caller owns and release the GIL.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_MODULES = {
    **{
        f"{geometry}_{way}": "screening" if way == "depth" else "fused"
        for geometry in ("dense", "diagonal")
        for way in ("centred", "expanded", "screened", "depth", "with_gaps")
    },
    "dense_shared": "fused",
    "whiten_stack": "matrices",
    "find_below_floor": "matrices",
    "is_lower_triangular": "matrices",
    "magnification": "matrices",
    "move_centres": "matrices",
    "k_means": "clustering",
    "constrain": "constraints",
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _MODULES:
        raise AttributeError(name)
    from gmm_em._kernels.compiling import compiling

    with compiling():
        kernel = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        globals()[name] = compiled = kernel.compile(name)
    return compiled
