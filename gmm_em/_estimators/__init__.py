"""The public estimators: scikit-learn's protocol around the engine."""
