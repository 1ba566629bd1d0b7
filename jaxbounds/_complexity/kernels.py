"""The trace bound in a kernel's feature space, from Gram matrices alone.

The textbook formula is a difference that cancels, and a search over γ finds the cancellation.
So the search only proposes a matrix Y, and `_verified/kernel.py` gives a value for any Y.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.shapes import require_columns
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.bisection import first_float
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.envelope import optimal_value
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.pairing import require_paired
from jaxbounds._numerics.precision import dot, eps, is_float, nonzero_product
from jaxbounds._verified.kernel import KernelClass, above_rounding, kernel_root
from jaxbounds._verified.outward import round_up
from jaxbounds._verified.predictions import underflow


def kernel_trace_bound(
    K_XX: Numbers,
    radius: Numbers,
    *,
    K_XU: Numbers | None = None,
    K_UU: Numbers | None = None,
    c: Numbers | None = None,
    operator: Numbers | None = None,
    mask: Numbers | None = None,
) -> Array:
    """An upper bound on the Rademacher complexity of {f : ‖f‖ ≤ radius, ‖G·f(U)‖² ≤ c}.

    ‖f‖ is the norm of a kernel k. The ball alone gives radius·sqrt(tr K_XX)/n. With knowledge on
    m unlabeled points U it is the trace bound at the best γ, so the linear kernel gives
    `trace_bound(X, ball(radius) & smoothness(U, c, G))`. It allows for rounding in the Gram
    matrices, so it stays above sqrt(m·eps) times the bound of the ball, with the eps of their type.

    Args:
        K_XX: k(x_i, x_j), of shape (n, n), or just its diagonal, (n,).
        radius: The radius of the ball in feature space.
        K_XU: k(x_i, u_j), of shape (n, m).
        K_UU: k(u_i, u_j), of shape (m, m).
        c: The bound on ‖G·f(U)‖². It comes together with `K_XU` and `K_UU`.
        operator: G, of shape (rows, m). By default the identity, as in `energy`.
        mask: Which of the n examples count.

    Examples:
        >>> from sklearn.metrics.pairwise import rbf_kernel
        >>> X, U = np.linspace(0, 1, 25)[:, None], np.linspace(0, 1, 10)[:, None]
        >>> print(f"{jb.kernel_trace_bound(rbf_kernel(X), 5.0):.3f}")
        1.000
        >>> knowledge = dict(K_XU=rbf_kernel(X, U), K_UU=rbf_kernel(U), c=1.0)
        >>> print(f"{jb.kernel_trace_bound(rbf_kernel(X), 5.0, **knowledge):.3f}")
        0.120
    """
    require_paired(K_XX=K_XX, K_XU=K_XU, mask=mask)
    require_columns("K_XX", K_XX, K_XX=K_XX)
    for name, frame in {"K_UU": K_UU, "K_XU": K_XU, "operator": operator}.items():
        require_columns(name, frame, K_UU=K_UU)
    diagonal, mask = _checked_diagonal(K_XX, mask)
    radius = checks.constant("radius", radius, NOT_NEGATIVE)
    missing = [name for name, x in {"K_XU": K_XU, "K_UU": K_UU, "c": c}.items() if x is None]
    if len(missing) == 3 and operator is None:
        return _bound(diagonal, radius, None, mask, errors=_coarsest(K_XX))
    if missing:
        raise TypeError(f"Knowledge needs K_XU, K_UU and c together. Pass {' and '.join(missing)}.")

    cross, inner, operator = _checked_knowledge(len(diagonal), K_XU, K_UU, operator, mask)
    knowledge = cross, inner, operator, checks.constant("c", c, NOT_NEGATIVE)
    errors = _coarsest(K_XX, K_XU, K_UU, diagonal, cross, inner)
    bound = _bound(diagonal, radius, knowledge, mask, errors=errors)
    if not checks.is_traced(bound) and np.isnan(bound):
        raise ValueError(
            "K_XX, K_XU and K_UU must come from one positive semidefinite kernel, but together "
            "they give a negative squared length. Compute all three with the same parameters."
        )
    return bound


def _coarsest(*matrices: Numbers) -> tuple[float, float]:
    """The relative and the absolute error of the entries, by the types in which they came."""
    arrays = (np.asarray(x) if hasattr(x, "columns") else x for x in matrices)
    types = [np.finfo(float), *(jnp.finfo(x.dtype) for x in arrays if is_float(x))]
    # XLA reads subnormal numbers as 0, except those of float16.
    steps = [one.smallest_subnormal if one.dtype == np.float16 else one.tiny for one in types]
    return max(float(one.eps) for one in types), max(map(float, steps))


@compiled
def _traced_diagonal(K: Array) -> Array:
    return jnp.diag(K)


def _checked_diagonal(given: Numbers, mask: Numbers | None) -> tuple[Array, Array | None]:
    K_XX, name = checks.floats("K_XX", given, (1, 2)), "the diagonal of K_XX"
    if len(set(K_XX.shape)) > 1:
        raise ValueError(f"K_XX must be square, or be the diagonal alone, got shape {K_XX.shape}.")
    given = K_XX if checks.is_traced(K_XX) else np.asarray(given)
    if given.ndim == 2:
        given = _traced_diagonal(given) if checks.is_traced(given) else given.diagonal()
    column, mask = checks.sample(given[:, None], mask, name)
    if not checks.is_traced((column, mask)):
        counted = column[:, 0] if mask is None else np.where(mask, column[:, 0], 0)
        checks.within(name, counted, NOT_NEGATIVE)  # type: ignore[arg-type]
    return column[:, 0], mask


def _checked_knowledge(
    n: int, K_XU: Numbers, K_UU: Numbers, operator: Numbers | None, mask: Array | None
) -> tuple[Array, Array, Array | None]:
    K_XU, K_UU = checks.floats("K_XU", K_XU, 2), checks.matrix("K_UU", K_UU)
    m = len(K_UU)
    if K_UU.shape != (m, m):
        raise ValueError(f"K_UU must be square, got shape {K_UU.shape}.")
    if K_XU.shape != (n, m):
        raise ValueError(
            f"K_XU must have shape ({n}, {m}), a row for each example and a column for each "
            f"unlabeled point, got {K_XU.shape}."
        )
    if operator is not None:
        operator = checks.matrix("operator", operator)
        if operator.shape[1] != m:
            raise ValueError(
                f"operator needs one column for each of the {m} unlabeled points, "
                f"got shape {operator.shape}."
            )
    checks.row_mask("K_XU", K_XU, np.ones(n, bool) if mask is None else mask)
    return K_XU, K_UU, operator


@formula
def _bound(
    dtype: np.dtype, diagonal: Array, radius: Array, knowledge: Any, mask: Any, errors: tuple
) -> Array:
    (diagonal, n), (relative, step) = safe.counted_rows(diagonal, mask), errors
    trace = diagonal.sum() + underflow(diagonal)
    if relative > np.finfo(np.float32).eps:
        # Half precision has rounded the diagonal too much to take it as given.
        trace = trace * (1 + relative) + n * step
    bound = nonzero_product(radius, safe.sqrt(trace) / n)
    valid = safe.all_finite(diagonal) & (diagonal >= 0).all()
    if knowledge is not None:
        K_XU, K_UU, operator, c = knowledge
        F = KernelClass(diagonal, safe.counted_rows(K_XU, mask)[0], K_UU, operator, radius, c)
        F = above_rounding(F, relative, step)
        bound = jnp.minimum(optimal_value(_solve, kernel_root, F)[0] / n, bound)
        valid &= safe.all_finite(F) & (jnp.diag(F.K_UU) >= 0).all()
    return safe.nan_unless(valid, round_up(bound, dtype, len(diagonal) + 16))


def _solve(problem: KernelClass) -> tuple[Array, Array]:
    """Y = K_XU·Gᵀ(sI + G·K_UU·Gᵀ)⁻¹ at the best s, and its value."""
    cross, inner, G, basis = problem.K_XU, problem.K_UU, problem.operator, None
    if G is not None:
        if len(G) > len(inner):
            # A graph has more edges than points, and only GᵀG matters.
            basis, G = linalg.qr(G)
        cross, inner = dot(cross, G.T), dot(dot(G, inner), G.T)
    spectrum, vectors = linalg.eigh(inner)
    unit = jnp.where(spectrum[-1] > 0, spectrum[-1], 1)
    spectrum, cross = jnp.maximum(spectrum / unit, 0), dot(cross, vectors) / unit
    ratio = safe.divide(problem.c, problem.radius**2, jnp.inf) / unit
    ridge = _best_ridge(spectrum, jnp.square(cross).sum(0), problem.diagonal.sum() / unit, ratio)
    Y = dot(cross / (ridge + spectrum), vectors.T)
    if basis is not None:
        Y = dot(Y, basis.T)
    return kernel_root(problem, Y), Y


def _best_ridge(spectrum: Array, weights: Array, trace: Array, ratio: Array) -> Array:
    """The s where the bound stops falling, for ratio = c/radius². It is convex in γ."""

    def rising(s: Array) -> Array:
        squares = weights / jnp.square(s + spectrum)
        residual = trace - (squares * (2 * s + spectrum)).sum()
        return (s >= eps(s)) & (s * s * squares.sum() >= ratio * jnp.maximum(residual, 0))

    # Outside eps and 1/eps, s or the spectrum is lost in the other's rounding.
    return first_float(rising, jnp.full_like(trace, 1 / eps(trace)))
