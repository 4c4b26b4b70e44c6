"""The table that stored models were fitted to, and what is asked of them. Neither may change."""

import numpy as np
from sklearn.datasets import load_iris


def table():
    rows, index = load_iris(as_frame=True).data, np.arange(150)
    rows.iloc[::7, 1] = np.nan
    return rows.assign(
        flag=index % 2,
        kind=np.array(list("abc"))[(index + 10) // 60],
        day=(19_000 + index * 7 % 90).astype("M8[D]").astype("M8[s]"),
    )


def outputs(model):
    """Of the same days in another unit. A mixture also takes a batch, and so is changed."""
    rows = table().astype({"day": "M8[ns]"})[list(model.feature_names_in_)]
    if hasattr(model, "partial_fit"):
        return np.r_[model.score_samples(rows), model.partial_fit(rows[1::2]).score_samples(rows)]
    if hasattr(model, "transform"):
        return model.transform(rows).iloc[:, 1].to_numpy()
    names = "predict_proba", "decision_function", "predict"
    return getattr(model, next(name for name in names if hasattr(model, name)))(rows)
