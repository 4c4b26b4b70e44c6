"""Importing a library that cannot be imported lazily."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def eager_imports() -> Iterator[None]:
    """Suspend ``-X lazy_imports=all``. numba's modules register its types as they are imported."""
    mode = sys.get_lazy_imports()
    sys.set_lazy_imports("normal")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
