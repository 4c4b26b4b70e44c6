"""In place of the parent folder's `precision`."""

import numpy as np

from gmm_em._backends.records import MOST_MAGNIFIED_IN_FLOAT32 as MOST_MAGNIFIED

__all__ = ["FLOAT", "MOST_MAGNIFIED"]

FLOAT = np.float32
