"""What the pass's kernels compute in. `single` has a module of this name for its own copy."""

import numpy as np

from gmm_em._backends.records import MOST_MAGNIFIED

__all__ = ["FLOAT", "MOST_MAGNIFIED"]

FLOAT = np.float64
