"""One model from many: kernels, ridges and strengths of the knowledge, weighed by the labels.

No certificate depends on how good the model is.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import softmax

from jaxbounds._study import penalized
from jaxbounds._study.inequalities import HostForm, mapped, span
from jaxbounds._study.manifold_head import real_share_of_imbalance
from jaxbounds._study.multinomial import multinomial
from jaxbounds._study.rows import unit_rows
from jaxbounds._study.sample import VALIDATION_ROWS, Fits, Sample, validated

# Ridges on the summed loss. The logistic loss curves about a tenth as much as the other two.
_RIDGES = np.array([30, 10, 3, 1, 0.3, 0.1, 0.01, 0.001])
_LOGISTIC_CURVATURE = 0.1
_LEAST_SAFE_RIDGE = 0.1
_MULTINOMIAL_RIDGES = np.array([1, 0.03, 0.001])
# The intercept's ridge is this multiple of the weights', up to a limit.
_INTERCEPT_FACTOR, _MOST_INTERCEPT_RIDGE = 50, 0.5
# With more rows and features than this, logistic fits take minutes.
_MOST_LOGISTIC_RANK = 2000
# Rows times features times classes, beyond which multinomial fits do.
_MOST_MULTINOMIAL_WORK = 2 * 10**8
# A least-squares score of 1, in log odds.
_LOG_ODDS = 3.0
_TEMPERATURE = 2.0
# Scores that are fitted one class against the rest have no natural scale under a softmax.
_SOFTMAX_SCALES = np.geomspace(1 / 4, 128, 10)
_STRENGTHS = (0.3, 1.0)
# So strong a penalty leaves little for the projection onto an equality to change.
_EQUALITY_STRENGTH = 1e6
# The deviation of the scores of the sign vector that a ridge is centred on, as a share of a label.
_SIGN_SCORES = 0.7
# The deviation of equal scores need not round to 0.
_CONSTANT_SCORES = 1e-9


class FeatureBlock(NamedTuple):
    """One kernel's columns, with the intercept's, and the knowledge about them alone."""

    columns: np.ndarray
    hard: tuple[HostForm, ...]
    soft: tuple[HostForm, ...]
    soft_signs: np.ndarray


class Model(NamedTuple):
    """An average, its held-out scores, and the block that weighs most with its last fits."""

    beta: np.ndarray
    held_out: np.ndarray
    block: FeatureBlock
    fits: Fits


def averaged(sample: Sample, blocks: Sequence[FeatureBlock], quick: bool = False) -> Model | None:
    """The mean of all fits, at weights exp(−held-out loss/2). None if none meets the constraints.

    A mean of fits that meet convex constraints meets them too. Each block is fitted by itself.
    `quick` leaves out logistic fits where least squares is allowed.
    """
    # Multinomial fits are cross-validated, which is too slow for every kernel.
    quick = quick or (len(blocks) > 1 and sample.y.ndim == 2)
    families = [
        (index, fits)
        for index, block in enumerate(blocks)
        for fits in _candidates(sample.on_columns(block.columns), block, quick)
    ]
    found = [
        (index, beta, scores)
        for index, fits in families
        for beta, scores in zip(fits.betas[fits.inside], fits.held_out[fits.inside], strict=True)
    ]
    if not found:
        return None
    indices, betas, held_out = zip(*found, strict=True)
    scales = _SOFTMAX_SCALES if sample.y.ndim == 2 else np.ones(1)
    losses = [sample.validation.negative_log_likelihoods(one, scales).sum() for one in held_out]
    weights = softmax(-np.array(losses) / _TEMPERATURE)
    mean = np.zeros(sample.X.shape[1:] + sample.y.shape[1:])
    for index, beta, weight in zip(indices, betas, weights, strict=True):
        mean[blocks[index].columns] += weight * beta
    heaviest = int(np.bincount(indices, weights).argmax())
    return Model(
        mean, np.tensordot(weights, held_out, 1), blocks[heaviest], dict(families)[heaviest]
    )


def _candidates(sample: Sample, block: FeatureBlock, quick: bool) -> Iterator[Fits]:
    (n, p), (_, hard, soft, signs) = sample.X.shape, block
    if not (hard or soft or signs.any()):
        yield validated(partial(least_squares, ridges=_least_squares_ridges(sample)), sample)
        if not sample.real and (quick or min(n, p) > _MOST_LOGISTIC_RANK):
            return
        if sample.y.ndim == 2:
            rows = _MOST_MULTINOMIAL_WORK // (p * sample.y.shape[1])
            # Least squares serves several classes well until the rows far outnumber the features.
            if n >= 2 * p and rows >= min(n, VALIDATION_ROWS):
                ridges = _by_feature(sample, _MULTINOMIAL_RIDGES)
                yield validated(partial(multinomial, ridges=ridges, most_rows=rows), sample)
            return
    if is_scalable(sample, hard):
        soft = soft or [form for form in hard if form.bound.all()]
        hard = [form for form in hard if not form.bound.any()]
    settings: list[tuple[Sequence[HostForm], float]] = [((), 1.0)]
    if len(soft) > 1:
        # One wrong term need not take the others with it.
        settings += [(rest, 1.0) for rest in itertools.combinations(soft, len(soft) - 1)]
    if soft:
        settings += [(soft, strength) for strength in _STRENGTHS]
    for terms, strength in settings:
        yield penalized_fits(sample, hard, terms, strength)
        if signs.any():
            yield penalized_fits(sample, hard, terms, strength, signs)


def is_scalable(sample: Sample, hard: Sequence[HostForm]) -> bool:
    """Whether there are several classes, and each term bounds a norm by 0 or by more throughout.

    Some multiple of a model meets a positive bound, and predicts the same. So such terms act as
    penalties that the labels weigh, and `scaled_inside` finishes the model.
    """
    are_norms = all(one.slopes is None and one.bound.all() == one.bound.any() for one in hard)
    return sample.y.ndim == 2 and are_norms


def scaled_inside(beta: np.ndarray, norms: Sequence[HostForm]) -> np.ndarray:
    """A matrix, projected onto the bounds of 0 and then shrunk until it meets the others."""
    if normals := [form.matrix for form in norms if not form.bound.any()]:
        rows = unit_rows(np.vstack(normals))
        beta = beta - np.linalg.lstsq(rows, rows @ beta)[0]
    for M, q, _, bound, *_ in norms:
        if bound.any():
            beta = beta / max(np.linalg.norm(np.linalg.norm(M @ beta, axis=1) / bound, q), 1)
    return beta


def least_squares(sample: Sample, ridges: np.ndarray, norms: Sequence[HostForm] = ()) -> Fits:
    """A fit for each ridge, with exact leave-one-out scores. Those of classes are in log odds.

    Each of the `norms` adds n·‖Mβ‖².
    """
    centre, has_classes = _centre(sample), sample.y.ndim == 2 and sample.intercept
    if has_classes:
        centre[-1] = sample.y.mean()
    basis = span(sample.X, norms, sample.intercept)
    if basis is not None:
        sample, centre = sample._replace(X=sample.X @ basis, streamed=None), centre @ basis
        norms = [mapped(form, lambda rows: rows @ basis) for form in norms]
    gram, products = sample.moments()
    gram += len(sample.X) * sum(M.T @ M for M, *_ in norms)
    (X, y, weights, *_), betas, held_out = sample.validation, [], []
    for ridge in _by_feature(sample, ridges):
        factor = np.linalg.cholesky(gram + np.diag(ridge))
        betas.append(cho_solve((factor, True), (products.T + ridge * centre).T))
        leverage = weights * np.square(solve_triangular(factor, X.T, lower=True)).sum(0)
        held_out.append(y - ((y - X @ betas[-1]).T / (1 - leverage)).T)
    betas = np.array(betas if basis is None else [basis @ beta for beta in betas])
    if has_classes:
        # With few labels the classes' counts differ by chance, and would outweigh the features.
        counts = sample.weights @ (sample.y > 0)
        chance = (1 - real_share_of_imbalance(counts)) * (counts - counts.mean())
        betas[:, -1] -= 2 * chance / counts.sum()
    unit = 1.0 if sample.real else _LOG_ODDS
    return Fits(unit * betas, unit * np.array(held_out), np.ones(len(ridges), bool))


def penalized_fits(
    sample: Sample,
    hard: Sequence[HostForm],
    soft: Sequence[HostForm] = (),
    strength: float = 1.0,
    signs: np.ndarray | None = None,
    ridges: np.ndarray | None = None,
) -> Fits:
    """A fit for each ridge, which is centred on the `signs`. See `is_scalable` for `hard`."""
    if is_scalable(sample, hard) and all(form.slopes is None for form in soft):
        ridges = _least_squares_ridges(sample) if ridges is None else ridges
        norms = [
            _sized(form, strength if form.bound.any() else _EQUALITY_STRENGTH) for form in hard
        ]
        norms += [_sized(form, strength) for form in soft]
        return validated(partial(least_squares, ridges=ridges, norms=norms), sample)
    if ridges is None:
        ridges = _RIDGES * (1 if sample.real else _LOGISTIC_CURVATURE)
    centre = _centre(sample)
    if signs is not None and (deviation := (sample.X @ signs).std()) > _CONSTANT_SCORES:
        centre += signs * _SIGN_SCORES * (1 if sample.real else _LOG_ODDS) / deviation
    options = _by_feature(sample, ridges), centre, hard, soft, strength
    return validated(lambda part: penalized.fits(part, *options), sample)


def _sized(norm: HostForm, trace: float) -> HostForm:
    """With MᵀM scaled to this trace."""
    return mapped(norm, lambda M: M * np.sqrt(trace / (np.square(M).sum() or 1)))


def _least_squares_ridges(sample: Sample) -> np.ndarray:
    """With about as many rows as features, the smallest fit noise, and can look good by luck."""
    n, p = sample.X.shape
    return _RIDGES if n >= 2 * p else _RIDGES[_RIDGES >= _LEAST_SAFE_RIDGE]


def _centre(sample: Sample) -> np.ndarray:
    """The constant model: the median real label, or even odds for every class."""
    centre = np.zeros(sample.X.shape[1])
    if sample.intercept and sample.real:
        centre[-1] = np.median(sample.y)
    elif sample.intercept and sample.y.ndim == 2:
        centre[-1] = -np.log(sample.y.shape[1] - 1)
    return centre


def _by_feature(sample: Sample, ridges: np.ndarray) -> np.ndarray:
    """A row for each ridge, with a column for each feature."""
    each = np.outer(ridges, np.ones(sample.X.shape[1]))
    if sample.intercept:
        each[:, -1] = np.minimum(_INTERCEPT_FACTOR * ridges, _MOST_INTERCEPT_RIDGE)
    return each
