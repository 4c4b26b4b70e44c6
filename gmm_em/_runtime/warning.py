"""Warnings that point at the user's own line."""

import os
import warnings
from pathlib import Path

import sklearn

# scikit-learn wraps some of our methods, and calls others for a Pipeline.
_NOT_THE_USERS = tuple(
    f"{folder}{os.sep}" for folder in (Path(__file__).parents[1], Path(sklearn.__file__).parent)
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=_NOT_THE_USERS)
