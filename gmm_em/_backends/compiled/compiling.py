"""How kernels are compiled and cached."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ClassVar

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from gmm_em._backends.compiled.pipeline import Pipeline
from gmm_em._runtime.imports import eager_imports

type Function = Callable[..., Any]
# A block is (rows, weights, labels, classes), and a model is (offsets, means, precision factors,
# the background's log widths).
type Arrays = tuple[Any, ...]
# The cutoff, what is wanted, out, squares and the columns to screen by.
type Request = tuple[float, int, Any, Any, int]

# Blanket fastmath would delete the checks for NaN and infinity.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}


@contextmanager
def compiling() -> Iterator[None]:
    """Kernels are imported and compiled inside this."""
    with global_compiler_lock, eager_imports(), np.errstate(all="ignore"):
        was_collecting, was_disabled = gc.isenabled(), numba.config.DISABLE_JIT
        gc.disable()  # Scanning numba's many new objects would only add to the wait.
        numba.config.DISABLE_JIT = False  # Vectors exist only in compiled code.
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled
            if was_collecting:
                gc.enable()


def stage(function: Function, **options: Any) -> Function:
    """Decorate a function that only other compiled functions call."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False} | options
    dispatcher = numba.njit(**options)(function)
    resolve = dispatcher.get_call_template
    # Or numba would compile it again for each literal argument.
    dispatcher.get_call_template = lambda args, kws: resolve([*map(types.unliteral, args)], kws)
    return dispatcher


allocating_stage = partial(stage, _nrt=True)  # Reference counts take time to compile.
inline_stage = partial(stage, forceinline=True)  # Too short to pay for a call.
# Needs LLVM to unroll a short loop.
unrolled_stage = partial(stage, pipeline_class=Compiler)


def reads(ndim: int, dtype: Any = types.float64, layout: str = "C") -> Any:
    """The type of an array argument that may be read-only."""
    return types.Array(dtype, ndim, layout, readonly=True)


def writes(ndim: int, dtype: Any = types.float64) -> Any:
    """The type of an array argument that the kernel fills."""
    return types.Array(dtype, ndim, "C")


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, which takes a tenth of a second."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


@dataclass
class Kernel:
    """A function that Python calls, and its only signature.

    One signature means one compilation, and a cache index that concurrent processes
    cannot corrupt.
    """

    function: Function
    signature: tuple[Any, ...]
    modules: dict[str, ModuleType] = field(default_factory=dict)  # In place of its own globals.

    instances: ClassVar[list[Kernel]] = []

    def __post_init__(self) -> None:
        self.instances.append(self)

    def load(self) -> Any:
        return self.dispatcher

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    @cached_property
    @compiling()
    def dispatcher(self) -> Any:
        # A copy, since one function can serve several kernels, each with its own name.
        function = FunctionType(self.function.__code__, self.function.__globals__ | self.modules)
        # numba names the cache after the function and overlooks changes to its callees.
        variant = repr([self.signature, *(module.__name__ for module in self.modules.values())])
        function.__qualname__ = (
            f"{function.__name__}_{zlib.crc32(variant.encode(), _source_checksum()):08x}"
        )
        jit = partial(numba.njit, function, **_OPTIONS, nogil=True)
        dispatcher = jit()
        with suppress(OSError, RuntimeError):  # A cache that fails must cost only time.
            dispatcher._cache = _Cache(function)
            with _verified_cache(Path(dispatcher.stats.cache_path), function.__qualname__):
                dispatcher.compile(self.signature)
        if not dispatcher.signatures:
            dispatcher = jit()
            dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        return dispatcher


@cache
def _source_checksum() -> int:
    folder = files(__package__)
    modules = [
        *folder.iterdir(),
        *(folder / "ways").iterdir(),
        *(folder / "single").iterdir(),
        files("gmm_em._backends") / "records.py",
    ]
    sources = sorted(file.read_bytes() for file in modules if file.name.endswith(".py"))
    return zlib.crc32(b"".join(sources), numba.config.BOUNDSCHECK or 0)


@contextmanager
def _verified_cache(folder: Path, name: str) -> Iterator[None]:
    """Delete a kernel's files unless they are as they were left. numba would run damaged code."""

    def cached() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ic]"))

    def checksum() -> bytes:
        return b"%08x" % zlib.crc32(b"".join(map(Path.read_bytes, cached())))

    record = folder / f"{name}.crc"
    recorded = record.read_bytes() if record.exists() else b""
    if recorded != checksum():
        for path in cached():
            path.unlink(missing_ok=True)
    yield
    if recorded != (current := checksum()):
        record.write_bytes(current)


def kernel(*signature: Any) -> Callable[[Function], Kernel]:
    """Decorate a function that Python calls with arguments of these types."""
    return lambda function: Kernel(function, signature)


def by_geometry(
    function: Function, signature: Callable[[Any], tuple[Any, ...]]
) -> tuple[Kernel, Kernel]:
    """Kernels for diagonal and for dense precision factors, whose type ``signature`` is given."""
    diagonal, dense = (signature(reads(axes, layout="A")) for axes in (2, 3))
    return Kernel(function, diagonal), Kernel(function, dense)
