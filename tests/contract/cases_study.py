import numpy as np

import jaxbounds as jb
from tests.contract.case import Case, normal

X = normal(0, 40, 3)
Y = np.where(X[:, 0] > 0, 1, -1).astype(np.float32)


def margin_pac_bayes(X, beta, variance, margin):
    return jb.margin_pac_bayes(X, Y, beta, variance, margin=margin, catoni=1.0).risk


CASES = [
    Case(
        "margin_pac_bayes",
        margin_pac_bayes,
        {"X": X, "beta": np.array([3.0, 0.2, -0.1]), "variance": 0.8, "margin": 0.7},
    )
]
