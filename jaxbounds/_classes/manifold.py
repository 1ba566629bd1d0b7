"""The side knowledge that unlabeled rows give by themselves: their spread and their graph."""

from typing import Any

import numpy as np

from jaxbounds._classes.knowledge import sum_of_squares
from jaxbounds._classes.linear_class import LinearClass, names_features
from jaxbounds._classes.neighbours import nearest
from jaxbounds._classes.shapes import ball
from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.precision import result_type

# Each term's A is scaled so that tr(A⁻¹S) is 1 over its weight here, for the covariance S.
_BALL, _ENERGY, _INVERSE_COVARIANCE = 0.018, 0.0006, 0.018
# By the number of neighbours, and then by the power of the graph's Laplacian.
_GRAPHS = {5: {1: 0.006, 2: 0.06, 4: 0.018}, 20: {2: 0.06, 4: 0.018}}
# Added to the Laplacian. Without it, one well-separated cluster would take all of tr(A⁻¹S).
_SHIFT = 0.08
# Neighbours are sought in this many principal components. The others hold mostly noise.
_COMPONENTS = 64
# In median distances from the median. Beyond it lie sentinels and slips, and no embeddings.
_FAR = 30


@names_features
def manifold(U: Numbers) -> LinearClass:
    """Eight terms that prefer models which are smooth where the unlabeled rows U are dense.

    They are a ball, the covariance S of U, its inverse, and five powers of the Laplacians of two
    nearest-neighbour graphs. They are scaled for labels of size 1, so that γ = 1 is a good start
    for `ridge`. Centre embeddings and scale them to unit length first. Rows that lie 30 times as
    far out as most do not shape the terms. It runs on the host, outside `jit`.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> y = np.tile([-1.0, 1.0], 200)
        >>> U = rng.normal(size=(400, 50)) + 0.3 * y[:, None]
        >>> for F in jb.ball(1.0), jb.manifold(U):
        ...     model = jb.ridge(U[:4], y[:4], F)
        ...     print(f"{np.mean(np.sign(U @ model.beta + model.intercept) != y):.2f}")
        0.18
        0.07
    """
    if checks.is_traced(U):
        raise TypeError("manifold needs a concrete U. Call it outside jit, vmap and grad.")
    rows = checks.matrix("U", U)
    exact = checks.as_given(U)
    exact = exact[is_ordinary(exact)]
    centred = (exact - exact.mean(0)).astype(float)
    return class_of(manifold_factors(centred, centred), result_type(rows))


def class_of(factors: dict[str, np.ndarray], dtype: Any) -> LinearClass:
    """The terms ‖Mβ‖² ≤ 1 of `manifold_factors`."""
    F = ball(1 / factors["ball"][0, 0].astype(dtype))
    for name, factor in factors.items():
        if name != "ball":
            F &= sum_of_squares(name, checks.matrix("U", factor.astype(dtype)), 1.0)
    return F


def manifold_factors(features: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """A p × p factor M of each term's A = MᵀM on centred features. `rows` decide the graph."""
    m, p = features.shape
    variances, axes = np.linalg.eigh(features.T @ features / m)
    # Below this a variance is rounding, and whitening would magnify it.
    spanned = variances > 1e-12 * variances[-1]
    roots = np.sqrt(variances[spanned])
    whitened, root = features @ (axes[:, spanned] / roots), (axes[:, spanned] * roots).T
    # Directions that the rows hardly span get a large penalty, but a finite one.
    floored = np.maximum(variances, 1e-3 * variances.mean())
    inverse_root = (axes / np.sqrt(floored)).T
    factors = {
        "ball": np.sqrt(_BALL * variances.sum()) * np.eye(p),
        "energy": np.sqrt(_ENERGY * len(root)) * root,
        "inverse_covariance": np.sqrt(_INVERSE_COVARIANCE * variances @ floored) * inverse_root,
    }
    _, neighbours = nearest(_leading_directions(rows), min(max(_GRAPHS), m - 1))
    shared = _shared_neighbours(neighbours)
    for k, powers in _GRAPHS.items():
        W = _adjacency(neighbours[:, :k], shared[:, :k])
        W = (W + W.T) / (2 * shared[:, :k].sum())
        laplacian = whitened.T @ (W.sum(1)[:, None] * whitened - W @ whitened)
        roughness, modes = np.linalg.eigh(laplacian)
        for power, weight in powers.items():
            penalties = (roughness + _SHIFT) ** power
            penalties *= weight * (1 / penalties).sum()
            factors[f"graph_{k}_power_{power}"] = np.sqrt(penalties)[:, None] * (modes.T @ root)
    return {name: np.pad(M, ((0, p - len(M)), (0, 0))) for name, M in factors.items()}


def is_ordinary(rows: np.ndarray) -> np.ndarray:
    """False for rows so far out that they alone would set the mean and the covariance."""
    distances = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    if not distances.any():
        raise ValueError(f"A manifold needs rows that differ, got {len(rows)} of the same.")
    return distances <= _FAR * np.median(distances[distances > 0])


def directions(centred: np.ndarray, softening: float) -> np.ndarray:
    """Each row over the root of its squared length plus `softening`."""
    return centred / np.sqrt(np.einsum("ij,ij->i", centred, centred) + softening)[:, None]


def typical_softening(centred: np.ndarray) -> float:
    """Rows of many columns get about unit length. In few, the length matters, and it survives."""
    squares = np.einsum("ij,ij->i", centred, centred)
    return float(np.median(squares[squares > 0])) * (4 / centred.shape[1]) ** 2


def _leading_directions(rows: np.ndarray) -> np.ndarray:
    from scipy.linalg import eigh

    centred, p = rows - rows.mean(0), rows.shape[1]
    if p > _COMPONENTS:
        centred = centred @ eigh(centred.T @ centred, subset_by_index=(p - _COMPONENTS, p - 1))[1]
    return directions(centred, typical_softening(centred))


def _shared_neighbours(neighbours: np.ndarray) -> np.ndarray:
    """For each edge, how many rows its ends' neighbourhoods share. Across clusters they are few."""
    own = np.sort(np.column_stack([np.arange(len(neighbours)), neighbours]))
    members = _adjacency(own, np.ones(own.shape))
    return np.column_stack([members[ends].multiply(members).sum(1) for ends in neighbours.T])


def _adjacency(ends: np.ndarray, weights: np.ndarray) -> Any:
    """The sparse matrix that joins row i to the rows `ends[i]`."""
    from scipy.sparse import csr_array

    m, k = ends.shape
    return csr_array((weights.ravel(), ends.ravel(), k * np.arange(m + 1)), shape=(m, m))
