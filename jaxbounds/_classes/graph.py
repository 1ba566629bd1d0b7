"""Graphs on unlabeled rows, and the models that are smooth on them."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes import derived
from jaxbounds._classes.knowledge import sum_of_squares
from jaxbounds._classes.linear_class import LinearClass, names_features
from jaxbounds._classes.neighbours import nearest
from jaxbounds._classes.shapes import require_columns
from jaxbounds._numerics import checks, linalg
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers
from jaxbounds._numerics.pairing import require_paired
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.solve import solved

# Keeps UᵀU definite when U's columns are dependent. It is just above the rounding of its entries.
_JITTER = 1e-11


@names_features
def graph_smoothness(
    U: Numbers, edges: Numbers, c: Numbers, weights: Numbers | None = None, *, power: int = 1
) -> LinearClass:
    """Σ w_e (f(u_i) − f(u_j))² ≤ c over the edges e = (i, j), which is βᵀLβ ≤ c.

    Args:
        U: Unlabeled rows, (m, p).
        edges: Row numbers, (k, 2), with each undirected edge once, or those of `knn_graph`. Or an
            (m, m) adjacency matrix W, sparse or dense, where an edge weighs max(W_ij, W_ji).
        c: The constant.
        weights: One for each edge of a list, 1 by default.
        power: Replaces L by S(S⁻¹L)^power, with S = UᵀU: an iterated Laplacian (Zhou and Belkin,
            2011). Powers of 2 and 4 punish rough models far more, which pays with few labels.

    Examples:
        >>> U = np.array([[0.0, 1.0], [1.0, 1.0], [3.0, 1.0]])
        >>> edges, weights = jb.knn_graph(U, k=1)
        >>> print(jb.graph_smoothness(U, edges, c=1.0, weights=weights).violation([0.0, 9.0]))
        0.0
    """
    features, power = checks.matrix("U", U), checks.static_count("power", power)
    edges, weights = edge_list(edges, weights, len(features), U=U)
    rows = derived.differences(U, edges, "edges")
    if weights is not None:
        rows = derived.weighted(rows, weights)
    if power > 1:
        rows = derived.combined(_iterated(power), result_type(features), features, rows)
    return sum_of_squares("graph_smoothness", rows, c)


def edge_list(
    edges: Any, weights: Numbers | None, m: int, **rows: Numbers
) -> tuple[Numbers, Numbers | None]:
    """The edges and weights of an adjacency matrix on m rows. A list of edges stays as it is."""
    require_paired(edges=edges, weights=weights)
    is_dense_adjacency = m != 2 and getattr(edges, "shape", None) == (m, m)
    if checks.is_traced(edges) or not (is_dense_adjacency or hasattr(edges, "toarray")):
        return edges, weights
    from scipy import sparse

    if edges.shape != (m, m):
        raise ValueError(
            f"edges is an adjacency matrix, so it needs shape ({m}, {m}) for the {m} rows, "
            f"got {edges.shape}."
        )
    if weights is not None:
        raise ValueError("edges is an adjacency matrix, which holds the weights. Leave those out.")
    require_paired(edges=edges, **rows)
    require_columns("edges", edges, edges=edges, **rows)
    W: Any = sparse.csr_array(edges if sparse.issparse(edges) else np.asarray(edges), dtype=float)
    checks.within("The entries of edges", W.data, NOT_NEGATIVE)
    upper: Any = sparse.triu(W.maximum(W.T), k=1, format="coo")
    if not upper.nnz:
        raise ValueError("edges is an adjacency matrix that joins no two rows. Leave the term out.")
    return np.column_stack(upper.coords), upper.data


@functools.cache
def _iterated(power: int) -> Callable[[Array, Array], Array]:
    """From U and D, where DᵀD = L, to a factor of S(S⁻¹L)^power. Cached, as a static argument."""

    def factor(U: Array, D: Array) -> Array:
        # Any basis gives the same result. In a nearly whitened one, UᵀU loses no digits.
        S = U.T @ U
        sizes = jnp.where(jnp.diag(S) > 0, jnp.diag(S), 1)
        basis = linalg.inverse_root(S + _JITTER * jnp.diag(sizes))
        rows, differences = U @ basis, D @ basis
        step = solved(rows.T @ rows + _JITTER * jnp.eye(len(S)), differences.T)
        coefficients = jnp.linalg.matrix_power(step @ differences, power // 2 - 1) @ (step @ D)
        return (differences if power % 2 else rows) @ coefficients

    return factor


def knn_graph(U: Numbers, k: int, decay: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Joins each row of U to its k nearest other rows. Runs on the host, outside `jit`.

    Args:
        U: Unlabeled rows, (m, p).
        k: Neighbours of each row, below m.
        decay: An edge weighs exp(−decay·‖u_i − u_j‖₂).

    Returns:
        `edges` of shape (m·k, 2) and their `weights`, for `graph_smoothness`. Mutual neighbours
        appear twice, at half weight, so the shapes never depend on the values.

    Examples:
        >>> edges, weights = jb.knn_graph([[0.0], [1.0], [3.0]], k=1)
        >>> edges.tolist(), weights.tolist()
        ([[0, 1], [1, 0], [2, 1]], [0.5, 0.5, 1.0])
    """
    if checks.is_traced((U, decay)):
        raise TypeError("knn_graph needs concrete U and decay. Call it outside jit, vmap and grad.")
    checked, k = checks.matrix("U", U), checks.static_count("k", k)
    decay, m = float(checks.scalar("decay", decay, NOT_NEGATIVE)), len(checked)
    if k >= m:
        raise ValueError(f"k must be below the number of rows of U, {m}, got {k}.")
    rows = checks.as_given(U)
    if rows.dtype != np.float64:
        # Integers with more digits than float64 keep them once their offset is off.
        rows = (rows - np.median(rows, axis=0)).astype(float)
    distances, neighbours = nearest(rows, k)
    start, end = np.repeat(np.arange(m), k), neighbours.ravel()
    mutual = np.isin(start * m + end, end * m + start)
    limits = np.finfo(result_type(checked))
    if decay * distances.min() > np.log(limits.eps / limits.tiny):
        raise ValueError(
            f"decay = {decay:g} makes the weights underflow in {limits.dtype}: the nearest rows "
            f"are {distances.min():.3g} apart. Take about {1 / np.median(distances):.2g}, "
            "or scale U."
        )
    weights = np.exp(-decay * distances.ravel()) * np.where(mutual, 0.5, 1.0)
    return np.stack([start, end], axis=1), weights.astype(limits.dtype)
