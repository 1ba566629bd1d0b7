"""Tables of unequal lengths, and a function of them with its values by hand."""

import numpy as np


def tables(rows, p=3):
    rng = np.random.default_rng(0)
    return [{"X": rng.normal(size=(n, p)), "y": rng.normal(size=n)} for n in rows]


def summary(X, y, mask):
    return {"mean": (X.sum(1) * y).sum() / mask.sum(), "rows": mask.sum(), "ok": mask.any()}


def by_hand(cases):
    return [(case["X"].sum(1) * case["y"]).mean() for case in cases]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
