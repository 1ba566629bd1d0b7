"""A classifier on a manifold's features: ridge with a learned γ, and then self-training."""

import collections
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._linear.leave_one_out import Problem, learned_log_gamma, solution, solved_on_host
from jaxbounds._linear.ridge import require_penalties
from jaxbounds._numerics.precision import in_float64
from jaxbounds._study.knowledge import host_form
from jaxbounds._study.manifold_features import Manifold

# The trace that a user's term starts with: about that of the manifold's own.
_KNOWLEDGE_TRACE = 10.0
# These many labels settle γ and the temperature. The fit itself takes all, in blocks of this size.
_MOST_TUNING_ROWS = 5000
# Of self-training. More gain nothing.
_ROUNDS = 8
# All guessed labels together weigh as much as this many true ones for each class.
_GUESSES_PER_CLASS = 20
# The temperature of the guesses, as a share of the scores' standard deviation.
_GUESS_TEMPERATURE = 0.3
# How far the guesses' class shares move towards equal ones. More harms unbalanced classes.
_EVENING = 1 / 3


class Head(NamedTuple):
    """`features @ beta + intercept` are logits, a column for each class. `gamma` goes by name."""

    beta: np.ndarray
    intercept: np.ndarray
    gamma: dict[str, float]


def fit_head(
    manifold: Manifold,
    X: np.ndarray,
    codes: np.ndarray,
    classes: int,
    unlabeled: np.ndarray,
    knowledge: LinearClass | None = None,
    independent: int | None = None,
) -> Head:
    """X and `unlabeled` are features, and `codes` count from 0. `unlabeled` may have no rows.

    Only the first `independent` rows tune γ, and all rows together weigh as much as those.
    """
    n = independent or len(X)
    matrices = {name: factor.T @ factor for name, factor in manifold.factors.items()}
    if knowledge is not None:
        matrices |= _knowledge_matrices(knowledge, X.shape[1], list(matrices))
    # Evenly spaced within each class.
    some = np.argsort(codes[:n], kind="stable")[:: -(-n // _MOST_TUNING_ROWS)]
    Z, Y = _with_ones(X[some]), _coded(codes[some], classes)
    stacked = np.stack(list(matrices.values()))
    problem = Problem.of(stacked, Z, Y, len(Z) * (classes - 1))
    gamma = np.exp(learned_log_gamma(problem))
    plain = solution(problem, gamma)

    penalty = np.tensordot(gamma, stacked, 1)
    beta = _self_trained(X, codes, classes, n / len(X), penalty, _with_ones(unlabeled))
    # The left-out scores calibrate the plain fit, and the final one takes on its spread.
    spreads = [(manifold.mapped @ one[:-1]).std() for one in (plain.beta, beta)]
    beta *= _inverse_temperature(Y - plain.residuals, codes[some])
    beta *= spreads[0] / spreads[1] if all(spreads) else 1
    return Head(beta[:-1], beta[-1], dict(zip(matrices, gamma.tolist(), strict=True)))


def _with_ones(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features))])


def _coded(codes: np.ndarray, classes: int) -> np.ndarray:
    return (codes[:, None] == np.arange(classes)) - 1 / classes


def _knowledge_matrices(F: LinearClass, p: int, taken: list[str]) -> dict[str, np.ndarray]:
    """By names that are not taken: a second `must_link` is "must_link_2"."""
    require_penalties(F)
    seen, matrices = collections.Counter(taken), {}
    for term in in_float64(F).terms:
        seen[term.name] += 1
        name = term.name if seen[term.name] == 1 else f"{term.name}_{seen[term.name]}"
        form = host_form(term, p)
        factor = form.matrix * (form.bound.min() / form.bound)[..., None]
        matrices[name] = factor.T @ factor * _KNOWLEDGE_TRACE / (np.square(factor).sum() or 1)
    return matrices


def _self_trained(
    X: np.ndarray,
    codes: np.ndarray,
    classes: int,
    row_weight: float,
    penalty: np.ndarray,
    unlabeled: np.ndarray,
) -> np.ndarray:
    """Fits the labels, and then again with its own soft guesses for the unlabeled rows.

    With few labels, most of the difference between the classes' counts is chance. So the rows are
    weighed, and the intercept is shrunk, towards equal shares, as far as chance explains it.
    """
    counts = np.bincount(codes, minlength=classes)
    real = real_share_of_imbalance(row_weight * counts)
    roots = np.sqrt(row_weight * (real + (1 - real) * counts.mean() / counts[codes, None]))
    system = np.asarray(block_diag(penalty, 1.0))
    right = np.zeros((len(system), classes))
    for start in range(0, len(X), _MOST_TUNING_ROWS):
        block = slice(start, start + _MOST_TUNING_ROWS)
        Z = roots[block] * _with_ones(X[block])
        system += Z.T @ Z
        right += Z.T @ (roots[block] * _coded(codes[block], classes))
    beta = solved_on_host(system, right)
    beta[-1] *= real
    if not len(unlabeled):
        return beta
    # A guess never weighs more than half a label.
    weight = min(_GUESSES_PER_CLASS * classes / len(unlabeled), 0.5)
    factor = cho_factor(system + weight * (unlabeled.T @ unlabeled))
    # Each class keeps its first share of the guesses, evened a little. Else a few would take all.
    shares = _guesses(unlabeled @ beta).mean(0)
    shares /= (classes * shares) ** (_EVENING * (1 - real))
    for _ in range(_ROUNDS):
        guesses = _guesses(unlabeled @ beta)
        guesses *= shares / guesses.mean(0)
        guesses -= guesses.mean(1, keepdims=True)
        beta = cho_solve(factor, right + weight * (unlabeled.T @ guesses))
        beta[-1] *= real
    return beta


def _guesses(scores: np.ndarray) -> np.ndarray:
    """Soft labels, none of them 0."""
    return softmax(scores / (_GUESS_TEMPERATURE * scores.std() or 1), axis=1) + 1e-9


def real_share_of_imbalance(counts: np.ndarray) -> float:
    """A James–Stein factor: 0 until Pearson's χ² is twice what equal shares would give."""
    chi_squared = np.square(counts - counts.mean()).sum() / counts.mean()
    chance = 2 * (len(counts) - 1)
    return 1 - chance / max(chi_squared, chance)


def _inverse_temperature(scores: np.ndarray, codes: np.ndarray) -> float:
    """The factor on left-out scores that makes the labels most likely."""
    n, classes = scores.shape
    # A class's only label cannot be predicted from the others, so it says nothing of the factor.
    telling = np.bincount(codes)[codes] > 1
    scores, codes = scores[telling], codes[telling]
    # As in Platt scaling, soft targets keep the factor finite where no row is wrong.
    targets = (n * (codes[:, None] == np.arange(classes)) + 2 / classes) / (n + 2)

    def loss(log_factor: float) -> float:
        likelihood = (targets * log_softmax(np.exp(log_factor) * scores, axis=1)).sum()
        # Scores estimate probabilities, for which a factor of about `classes` is right.
        return (log_factor - np.log(classes)) ** 2 / 2 - likelihood

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 12), method="bounded").x))  # type: ignore
