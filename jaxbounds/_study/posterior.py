"""PAC-Bayes: the training rows give the prior. The held-out ones move the posterior, and count."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import eye_array
from scipy.special import ndtr

from jaxbounds._linear.pac_bayes import margin_pac_bayes, pac_bayes
from jaxbounds._numerics.padding import padded_columns, padded_rows
from jaxbounds._study.rows import rescaled_rows, unit_rows
from jaxbounds._study.sample import LBFGS
from jaxbounds._study.study import Certified, Certifier, Study, lowest


class Prior(NamedTuple):
    """One entry of a fixed list. The shares of δ in a list add up to 1."""

    share: float
    # The prior mean's typical score, in deviations of the prior. A sharp prior moves little.
    sharpness: float
    margin: float = 0.0


RANDOMIZED = (Prior(0.8, 8.0), Prior(0.1, 2.5), Prior(0.1, 32.0))
# The last one goes through the disagreement. It has its share with or without unlabeled rows,
# so that adding them never loosens the bound.
DETERMINISTIC = (Prior(0.8, 96.0, 2.2), Prior(0.1, 12.0, 1.5), Prior(0.1, 8.0))

_CATONI_CHOICES = np.geomspace(0.01, 10, 100)
_TYPICAL_KL = 1.0


def randomized(study: Study) -> Certifier:
    return lambda delta: lowest([_certified(study, p, delta, True) for p in RANDOMIZED], "priors")


def deterministic(study: Study) -> Certifier:
    return lambda delta: lowest(
        [_certified(study, p, delta, False) for p in DETERMINISTIC], "priors"
    )


def _certified(study: Study, prior: Prior, delta: float, is_randomized: bool) -> Certified:
    prepared, (centre, held_out, *_) = study.prepared, study.model
    rows, delta = study.held(prepared.second), delta * prior.share
    typical = np.sqrt(np.mean((unit_rows(prepared.X[study.held(prepared.first)]) @ centre) ** 2))
    # Laplace's rule of succession keeps the guess above 0.
    expected_error = (study.mean_loss(held_out) * len(held_out) + 1) / (len(held_out) + 2)
    deviation = float(typical or 1.0) / prior.sharpness
    catoni = _catoni_constant(expected_error, len(rows), delta)
    beta = _posterior_mean(study, deviation, prior.margin, catoni)

    X, y, mask = padded_rows(padded_columns(rescaled_rows(prepared.X[rows])), study.responses(rows))
    sample = X, y, padded_columns(beta), deviation**2
    shared = {"prior_mean": padded_columns(centre), "catoni": catoni, "delta": delta, "mask": mask}
    if is_randomized:
        certificate = pac_bayes(*sample, **shared)
    elif prior.margin or study.iid_unlabeled is None:
        certificate = margin_pac_bayes(*sample, margin=prior.margin, **shared)
    else:
        U = padded_columns(study.iid_unlabeled)
        certificate = pac_bayes(*sample, randomized=False, iid_unlabeled=U, **shared)
    trained_on = np.r_[study.training_rows, rows]
    return Certified(beta, certificate, trained_on, deviation if is_randomized else 0.0)


def _catoni_constant(error: float, n: int, delta: float) -> float:
    """The constant that would be best if the guess at the error came true."""
    exponents = _CATONI_CHOICES * error + (_TYPICAL_KL - np.log(delta)) / n
    return float(_CATONI_CHOICES[np.argmin(np.expm1(-exponents) / np.expm1(-_CATONI_CHOICES))])


def _posterior_mean(study: Study, deviation: float, margin: float, catoni: float) -> np.ndarray:
    """Descends on Catoni's bound, without leaving hard knowledge."""
    centre, rows = study.model.beta, study.held(study.prepared.second)
    signs = np.zeros(len(centre)) if study.soft else study.signs
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    if study.soft or not study.terms:
        directions = eye_array(len(centre), format="csr")
        lower, upper = ((end - centre) / deviation for end in bounds)
    else:
        # Mixtures of feasible models are feasible.
        steps = (study.full_path - centre) / deviation
        directions = unit_rows(steps)
        lower, upper = np.zeros(len(steps)), np.linalg.norm(steps, axis=1) / len(steps)
    signed = study.responses(rows)[:, None] * unit_rows(study.prepared.X[rows])
    start, transposed = margin - signed @ centre / deviation, directions.T

    def objective(amounts: np.ndarray) -> tuple[float, np.ndarray]:
        shift = transposed @ amounts
        shortfall = start - signed @ shift
        density = np.exp(-(shortfall**2) / 2) / np.sqrt(2 * np.pi)
        value = catoni * ndtr(shortfall).sum() + shift @ shift / 2
        return value, directions @ (shift - catoni * density @ signed)

    box = Bounds(lower, upper) if np.isfinite([lower, upper]).any() else None  # type: ignore[arg-type]
    amounts = minimize(objective, np.zeros(len(lower)), bounds=box, **LBFGS).x
    return np.clip(centre + deviation * (transposed @ amounts), *bounds)
