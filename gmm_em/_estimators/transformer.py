"""A mixture as a step in the middle of a Pipeline."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gmm_em._runtime.arrays import Array


class ResponsibilitiesMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def transform(self: Any, X: ArrayLike) -> Array:
        """The responsibilities, (n, K), of rows (n, d): the same as `predict_proba`."""
        return self.predict_proba(X)

    @property
    def _n_features_out(self: Any) -> int:
        return len(self.weights_) + hasattr(self, "noise_weight_")
