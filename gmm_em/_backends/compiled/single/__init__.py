"""The pass's kernels in float32, from the same source.

This package finds every module but `precision` in its parent's folder, and so imports it a second
time. That is why those modules import each other by relative names.
"""

from gmm_em._backends import compiled

__path__.extend(compiled.__path__)
