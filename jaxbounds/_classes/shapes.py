"""Classes stated directly on the coefficients β."""

import math
import numbers
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes import derived
from jaxbounds._classes.constraints import Cones, Halfspaces, Norm, Quadratic
from jaxbounds._classes.linear_class import LinearClass, names_features
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.checks import FINITE, NOT_NEGATIVE, Numbers, Range
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.pairing import disagree, require_paired
from jaxbounds._numerics.precision import Difference, result_type, same_floats

_FINITE_OR_ABSENT = Range(lambda x: x > -math.inf, "finite, or +∞ for no bound")
_FINITE_OR_NO_FLOOR = Range(lambda x: x < math.inf, "finite, or −∞ for none")
# Matrices are often summed in float32, whatever type they arrive in.
_SEMIDEFINITE_TOLERANCE = 16 * float(np.finfo(np.float32).eps)


def single(term: Constraint) -> LinearClass:
    """The class with this one term, which keeps every digit of its numbers."""
    # Concrete leaves stay concrete inside a caller's `jit`, so errors can still name them.
    with jax.ensure_compile_time_eval():
        kept = jax.tree.map(_kept, term, is_leaf=lambda node: isinstance(node, Difference))
        return LinearClass((jax.tree.map(_placed, kept),))


def _kept(part: Any) -> Any:
    """A copy, so that the caller's later edits stay out. A `Difference` has its own arrays."""
    if isinstance(part, Difference | jax.Array):
        return part
    return Difference.holding(part) if part.ndim == 2 and _is_too_wide(part) else np.array(part)


def _placed(leaf: Any) -> Any:
    """`jnp.asarray` would compile for each shape."""
    return leaf if isinstance(leaf, jax.Array) or _is_too_wide(leaf) else jax.device_put(leaf)


def _is_too_wide(array: Any) -> bool:
    return array.dtype != jax.dtypes.canonicalize_dtype(array.dtype)


def row_constants(name: str, value: Numbers, count: int, allowed: Range, **rows: Numbers) -> Array:
    """A checked constant: one for all, or one for each of the `rows`, passed as they were given."""
    require_paired(**rows, **{name: value})
    return checks.one_or_each(name, checks.constant(name, value, allowed, (0, 1)), count)


def require_columns(name: str, frame: Numbers, **rows: Numbers) -> None:
    """`require_paired` for a frame whose columns stand for the `rows`."""
    columns = getattr(frame, "columns", None)
    for other, value in rows.items():
        index = getattr(value, "index", None)
        if hasattr(columns, "equals") and hasattr(index, "equals") and disagree(columns, index):
            raise ValueError(
                f"The columns of {name} and the rows of {other} have different indexes, so it is "
                f"unclear which belong together. Pass {name}[{other}.index] to pair them by index, "
                f"or {name}.to_numpy() to pair them by position."
            )


def _exponent(q: Any) -> float:
    if checks.is_traced(q):
        raise TypeError("q chooses the method, so it cannot be traced. Make it a static argument.")
    if not isinstance(q, numbers.Real) and getattr(q, "shape", None) != ():
        raise TypeError(f"q must be a number from 1 to math.inf, got {q!r}.")
    if not float(q) >= 1:
        raise ValueError(f"q must be from 1 to math.inf, got {q}. Below 1 it gives no norm.")
    return float(q)


def ball(radius: Numbers, q: float = 2) -> LinearClass:
    """‖β‖_q ≤ radius, for q from 1 to ∞. It fits any number of features.

    Examples:
        >>> print(jb.ball(1.0, q=1).violation([1.0, 2.0]))
        2.0
    """
    radius = checks.constant("radius", radius, NOT_NEGATIVE)
    return single(Norm(name="ball", matrix=None, constant=radius, q=_exponent(q)))


@names_features
def norm_constraint(M: Numbers, c: Numbers, q: float = 2) -> LinearClass:
    """‖Mβ‖_q ≤ c, for M of shape (rows, p). At q = ∞, c may have one entry for each row."""
    rows, q = checks.matrix("M", M), _exponent(q)
    if q == math.inf:
        c = row_constants("c", c, len(rows), NOT_NEGATIVE, M=M)
    else:
        c = checks.constant("c", c, NOT_NEGATIVE)
    return single(Norm(name="norm_constraint", matrix=rows, constant=c, q=q))


@names_features
def ellipsoid(A: Numbers, c: Numbers = 1.0) -> LinearClass:
    """βᵀAβ ≤ c, for a positive semidefinite A. Only its symmetric part matters.

    If A = MᵀM, prefer `energy(M, c)`: forming A loses half of the digits, and the bounds get
    looser to stay valid.
    """
    A, c = derived.symmetric(A), checks.constant("c", c, NOT_NEGATIVE)
    if checks.is_traced(A):
        A = safe.nan_unless(_is_semidefinite(same_floats(A)), A)
    else:
        with jax.ensure_compile_time_eval():
            semidefinite = bool(_is_semidefinite(same_floats(A)))
        if not semidefinite:
            raise ValueError(
                "A must be positive semidefinite, got a smallest eigenvalue of "
                f"{np.linalg.eigvalsh(np.asarray(A, float))[0]:.3g}. "
                "Use quadratic(A, c) for an indefinite matrix."
            )
    return single(Quadratic(name="ellipsoid", matrix=A, constant=c, semidefinite=True))


@names_features
def quadratic(A: Numbers, c: Numbers = 1.0) -> LinearClass:
    """βᵀAβ ≤ c, for any square A. Only its symmetric part matters.

    The class is taken as not convex. With c ≤ 0, upper bounds leave the constraint out.
    """
    A, c = derived.symmetric(A), checks.constant("c", c, FINITE)
    return single(Quadratic(name="quadratic", matrix=A, constant=c, semidefinite=False))


@compiled
def _is_semidefinite(A: Array) -> Array:
    # Small diagonal entries may be rounding noise themselves, as in a projector.
    diagonal = jnp.abs(jnp.diag(A))
    scale = safe.divide(1.0, jnp.sqrt(diagonal + diagonal.max() / 8), 1.0)
    shift = _SEMIDEFINITE_TOLERANCE * math.sqrt(len(A)) * jnp.eye(len(A), dtype=A.dtype)
    return safe.all_finite(linalg.cholesky(A * scale * scale[:, None] + shift))


@names_features
def halfspaces(C: Numbers, d: Numbers) -> LinearClass:
    """Cβ ≤ d, for C of shape (rows, p). d is a scalar or one value a row, of any sign.

    Beside a ball, the trace bound leaves half-spaces out. `rademacher_complexity` sees them.
    """
    rows = checks.matrix("C", C)
    d = row_constants("d", d, len(rows), _FINITE_OR_ABSENT, C=C)
    return single(Halfspaces(name="halfspaces", matrix=rows, constant=d))


@names_features
def cone(M: Numbers, a: Numbers, d: Numbers) -> LinearClass:
    """‖Mβ‖₂ ≤ aᵀβ + d, for M of shape (rows, p) and a of shape (p,)."""
    require_columns("M", M, a=a)
    M, a = checks.matrix("M", M), checks.finite("a", a, 1)
    if a.shape != M.shape[1:]:
        raise ValueError(f"a needs one entry for each of M's {M.shape[1]} columns, got {len(a)}.")
    slopes, d = checks.without_subnormals(a[None]), checks.constant("d", d, FINITE)
    return single(Cones(name="cone", matrix=M, slopes=slopes, constant=d))


@names_features
def coefficient_bounds(lower: Numbers, upper: Numbers) -> LinearClass:
    """lower ≤ β ≤ upper, entry by entry. Use ±∞ for no bound and 0 for a known sign.

    One of the two may be a scalar. The bounds are `halfspaces`.

    Examples:
        >>> first_is_positive = jb.coefficient_bounds([0.0, -np.inf], np.inf)
        >>> print(first_is_positive.violation([-2.0, -5.0]))
        2.0
    """
    require_paired(lower=lower, upper=upper)
    lower = checks.constant("lower", lower, _FINITE_OR_NO_FLOOR, (0, 1))
    upper = checks.constant("upper", upper, _FINITE_OR_ABSENT, (0, 1))
    shapes = {lower.shape, upper.shape} - {()}
    if len(shapes) != 1 or (0,) in shapes:
        raise ValueError(
            "lower and upper need one entry for each feature, "
            f"got shapes {lower.shape} and {upper.shape}."
        )
    (p,), xp = shapes.pop(), jnp if checks.is_traced((lower, upper)) else np
    dtype, rows = result_type(lower, upper), np.eye(p, dtype=np.float32)
    dtype = np.float64 if xp is np and any(map(_is_too_wide, (lower, upper))) else dtype
    dtype = np.float64 if any(map(_needs_float64, (lower, upper))) else dtype
    C: Any = np.concatenate([rows, -rows])
    # Where the cast rounds an end, its row is scaled alike, and so states the same half-space.
    scales = np.concatenate([np.broadcast_to(_rounding(end, dtype), p) for end in (upper, lower)])
    C = C if (scales == 1).all() else Difference.holding(scales[:, None] * C, np.float32)
    lower, upper = (xp.broadcast_to(xp.asarray(end, dtype), p) for end in (lower, upper))
    gaps = checks.within("upper − lower", cast(Array, upper - lower), checks.UPPER_BOUND)
    d: Any = xp.concatenate([upper, -lower])
    d = d if xp is np else safe.nan_unless(~jnp.isnan(gaps).any(), d)
    return single(Halfspaces(name="coefficient_bounds", matrix=C, constant=d))


def _needs_float64(end: Array) -> bool:
    """Whether no scaling can make up for its cast to float32."""
    if checks.is_traced(end):
        return end.dtype == np.float64
    sizes, limits = abs(np.asarray(end)), np.finfo(np.float32)
    is_outside = (sizes < limits.tiny) | (sizes > limits.max)
    return end.dtype == np.float64 and bool((is_outside & (sizes > 0) & (sizes < np.inf)).any())


def _rounding(end: Array, dtype: Any) -> Any:
    """The factor by which a cast changes a concrete end."""
    exact = np.ones(()) if checks.is_traced(end) else np.asarray(end, float)
    exact = np.where((abs(exact) < np.finfo(dtype).max) & (exact != 0), exact, 1)
    return exact.astype(dtype) / exact
