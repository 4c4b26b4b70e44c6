"""Warnings that point at the user's own line."""

import os
import warnings
from pathlib import Path

import numpy as np
import sklearn

# NumPy and scikit-learn wrap some of our methods, and scikit-learn calls others for a Pipeline.
_FOLDERS = Path(__file__).parents[1], Path(np.__file__).parent, Path(sklearn.__file__).parent
_NOT_THE_USERS = tuple(f"{folder}{os.sep}" for folder in _FOLDERS)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=_NOT_THE_USERS)
