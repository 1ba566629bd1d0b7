"""Logistic regression for several classes, without knowledge."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from jaxbounds._study.sample import LBFGS, Fits, Sample


def multinomial(sample: Sample, ridges: np.ndarray, most_rows: int) -> Fits:
    """A fit for each row of `ridges`."""
    X, y, weights, *_ = sample.take(slice(most_rows))
    is_label, path = y > 0, [np.zeros((X.shape[1], y.shape[1]))]

    def objective(flat: np.ndarray, ridge: np.ndarray) -> tuple[float, np.ndarray]:
        beta = flat.reshape(path[0].shape)
        logs, pull = log_softmax(X @ beta, axis=1), ridge[:, None] * beta
        gradient = X.T @ (weights[:, None] * (np.exp(logs) - is_label)) + pull
        return np.sum(pull * beta) / 2 - weights @ logs[is_label], gradient.ravel()

    for ridge in ridges:
        found = minimize(objective, path[-1].ravel(), (ridge,), **LBFGS)
        path.append(found.x.reshape(path[0].shape))
    return Fits(np.array(path[1:]), None, np.ones(len(ridges), bool))
