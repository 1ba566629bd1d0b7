"""The exact count of the lattice points that half-spaces leave. It runs on the host, in float64."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.covering import image
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.chunks import chunk_size
from jaxbounds._numerics.precision import in_float64
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._solvers.factored import factored
from jaxbounds._verified.ellipsoid import sample_grams
from jaxbounds._verified.outward import round_up
from jaxbounds._verified.predictions import inverse_lengths

# The hull and each plane move out by this share, far more than any sum here can round.
_SLACK = 1e-7


def log_constrained_lattice_covering(
    X: Numbers,
    F: LinearClass,
    eps: Numbers,
    *,
    limit: int = 10_000_000,
    mask: Numbers | None = None,
) -> np.ndarray:
    """`log_lattice_covering`, counting only the points that F's half-spaces leave.

    The point k stands for β_j = W·k_j/(K·w_j). For each half-space aᵀβ ≤ d it must have
    aᵀβ ≤ d + W·sqrt(n·aᵀ(XᵀX)⁻¹a/K). That is Theorem 3.2 of Tulabandhula and Rudin, corrected,
    with each δ_ν as small as K = ⌈W²/ε²⌉ allows. If XᵀX is singular, every point counts.

    It enumerates on the host, so it works under neither `jit` nor `grad`.

    F needs a ball among its terms. The other arguments are those of `log_covering_number`.

    Args:
        limit: The most lattice points to go through for one radius.

    Raises:
        ValueError: If the lattice has more points than `limit`.

    Examples:
        >>> X, F = np.eye(3), jb.ball(1.0, q=1) & jb.coefficient_bounds(np.zeros(3), np.inf)
        >>> print(f"{np.exp(jb.log_lattice_covering(X, F, 0.11)):.0f}")
        30913
        >>> print(f"{np.exp(jb.log_constrained_lattice_covering(X, F, 0.11)):.0f}")
        11625
    """
    X, F, eps, mask = image.checked_arguments(X, F, eps, mask)
    limit = checks.static_count("limit", limit)
    if checks.is_traced((X, F, eps, mask)):
        raise TypeError(
            "log_constrained_lattice_covering counts on the host, so X, F, eps and mask cannot be "
            "traced. Under jit, vmap or grad use log_lattice_covering or log_covering_number."
        )
    rows = np.asarray(X, float)[slice(None) if mask is None else np.asarray(mask)]
    norms = np.array([_norm(column, 2) for column in np.abs(rows.T)]) / math.sqrt(len(rows))
    radius = (1 + _SLACK) * min(
        float(np.asarray(B)) * _norm(norms, safe.dual_exponent(q)) for B, q in image.balls(F)
    )
    radii = np.asarray(eps, float)
    if radius <= radii.min(initial=math.inf):
        return np.zeros_like(radii)
    C, d, sensitivity = _scaled_halfspaces(F, rows, norms)

    def log_count(eps: float) -> float:
        if eps >= radius:
            return 0.0
        K, p = math.ceil((radius / eps) ** 2), C.shape[1]
        if len(C) == 0:
            return math.log(lattice_size(p, K))
        if min(p, K) > math.log2(limit) or lattice_size(p, K) > limit:
            raise ValueError(
                f"At eps = {eps:g} the lattice (p = {p}, K = {K}) has more than limit = {limit:,} "
                "points. Use log_lattice_covering or log_covering_number, or raise eps or limit."
            )
        bounds = K * (d + _SLACK * np.abs(d)) / radius + math.sqrt(K) * sensitivity * (1 + _SLACK)
        # No point is left only if the class is empty.
        return math.log(max(count_points(K, C, bounds), 1))

    return np.vectorize(log_count, otypes=[float])(radii) * (1 + _SLACK)


def _norm(x: np.ndarray, q: float) -> float:
    return float(x.max() and x.max() * np.linalg.norm(x / x.max(), q))


def _scaled_halfspaces(
    F: LinearClass, rows: np.ndarray, norms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The usable half-spaces on the coordinates w_j·β_j, and sqrt(n·aᵀ(XᵀX)⁻¹a) for each."""
    live = norms > 0
    C, d = np.empty((0, len(norms))), np.empty(0)
    terms = in_float64(F).terms
    for matrix, constant in (pair for term in terms for pair in term.halfspaces()):
        C, d = np.vstack([C, matrix]), np.append(d, np.broadcast_to(constant, len(matrix)))
    # The sample says nothing of a coefficient whose column is zero.
    usable = (d < math.inf) & ~C[:, ~live].any(1)
    C, d = C[usable][:, live] / norms[live], d[usable]
    if len(C) == 0 or len(rows) < live.sum():
        return C[:0], d[:0], d[:0]
    sizes = np.abs(C).max(1, keepdims=True) + np.finfo(float).tiny
    unit_columns = rows[:, live] / (norms[live] * math.sqrt(len(rows)))
    lengths = np.asarray(_sensitivity(unit_columns, C / sizes)) * sizes[:, 0]
    proved = lengths < math.inf
    return C[proved], d[proved], lengths[proved]


@wide
def _sensitivity(X: Numbers, C: Numbers) -> Array:
    """At least sqrt(aᵀ(XᵀX)⁻¹a) for each row a, and +∞ if XᵀX may be singular."""
    lengths = inverse_lengths(widened(C), *factored(sample_grams(X), jnp.ones(1)))
    return round_up(lengths.high, np.float32)


def lattice_size(p: int, K: int) -> int:
    """The number of integer points k in p dimensions with ‖k‖₁ ≤ K."""
    total = term = 1
    for i in range(min(p, K)):
        term = term * 2 * (p - i) * (K - i) // (i + 1) ** 2
        total += term
    return total


def count_points(K: int, C: np.ndarray, bounds: np.ndarray) -> int:
    """The number of integer points k with ‖k‖₁ ≤ K and Ck ≤ bounds.

    A point's children set one later coordinate, so each point is visited once, however large p is.
    """
    p, chunk = C.shape[1], chunk_size(len(C), least=1)

    def count_from(sums: np.ndarray, first_free: np.ndarray, budget: np.ndarray) -> int:
        total = int((sums <= bounds).all(1).sum())
        children = 2 * budget * (p - first_free)
        ends = np.cumsum(children)
        for start in range(0, ends[-1], chunk):
            child = np.arange(start, min(start + chunk, ends[-1]))
            parent = np.searchsorted(ends, child, side="right")
            skipped, choice = np.divmod(ends[parent] - 1 - child, 2 * budget[parent])
            column, size, sign = first_free[parent] + skipped, choice // 2 + 1, choice % 2 * 2 - 1
            moved = sums[parent] + (sign * size)[:, None] * C.T[column]
            total += count_from(moved, column + 1, budget[parent] - size)
        return total

    return count_from(np.zeros((1, len(C))), np.array([0]), np.array([K]))
