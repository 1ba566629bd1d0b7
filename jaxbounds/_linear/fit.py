"""Risk minimization under side knowledge."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid, unnamed
from jaxbounds._classes.padding import padded_sample
from jaxbounds._numerics import safe
from jaxbounds._numerics.checks import Numbers, is_traced
from jaxbounds._numerics.compress import compressed
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.wide import widened
from jaxbounds._risk.labels import REALS, SIGNS
from jaxbounds._solvers.conic import minimize
from jaxbounds._solvers.conic.losses import Loss, Maxima, Squares
from jaxbounds._solvers.problem import Options
from jaxbounds._solvers.stages import in_stages, work_type
from jaxbounds._solvers.support import TOLERANCE, solver_options, support

LossName = Literal["squared", "hinge", "logistic", "absolute"]
_FAR_MARGIN = 40.0
_LABELS = {"squared": REALS, "hinge": SIGNS, "logistic": SIGNS, "absolute": REALS}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Fit:
    """The best model of a class.

    Attributes:
        beta: A point of the class, up to rounding, of shape (p,).
        objective: The mean loss at `beta`, or +∞ if no point of the class was found.
        converged: Whether `objective` is within `tol` of the least, by the solver's duality gap,
            or within what the rounding of the predictions can change. If not, allow more steps.
    """

    beta: Array
    objective: Array
    converged: Array


def fit(
    X: Numbers,
    y: Numbers,
    F: LinearClass,
    *,
    loss: LossName,
    mask: Numbers | None = None,
    tol: Numbers = TOLERANCE,
    max_steps: int = 125,
) -> Fit:
    """The β of a convex class with the least mean loss of the predictions f = Xβ.

    Under `vmap` a grid of constants is one call. An empty class raises, or gives NaN when traced.

    `beta` and `objective` have first derivatives in X, real labels and every number of the class.
    They come from the solution, and are those of a problem smoothed at about √tol. So at a kink,
    where a constraint is only just active, the derivative lies between the two sides'. Where many
    β are best, it is finite, but may be large and arbitrary along them. Second derivatives raise.
    So does that of `beta` while the gap is open, and in the constant of a norm at 0. Under `jit`,
    `vmap` or forward mode it is NaN there.

    Args:
        X: Rows, (n, p).
        y: Labels, (n,): −1 and +1 for the hinge and logistic loss, and real otherwise.
        F: A convex class. It need not be bounded.
        loss: "squared" (f − y)², "absolute" |f − y|, "hinge" max(0, 1 − yf) or "logistic"
            ln(1 + exp(−yf)).
        mask: Which rows count, (n,).
        tol: The gap to the least objective, relative to it, that counts as converged.
        max_steps: The limit on interior-point steps. β lies in the class wherever it stops.

    Examples:
        >>> F = jb.coefficient_bounds([0.0, 0.0], 2.0)
        >>> result = jb.fit([[1.0, 0.0], [0.0, 1.0]], [3.0, 1.0], F, loss="squared")
        >>> print(f"{result.beta[0]:.2f} {result.beta[1]:.2f} {result.objective:.2f}")
        2.00 1.00 0.50
    """
    if not isinstance(loss, str) or loss not in _LABELS:
        raise ValueError(f"loss must be one of {', '.join(map(repr, _LABELS))}, got {loss!r}.")
    paired_features(X=X, F=F)
    X, y, mask = _LABELS[loss].sample(X, y, mask)
    F = checked_class(F, X.shape[1])
    if not F.is_convex:
        names = " and ".join(sorted({term.name for term in F.terms if not term.is_convex}))
        raise ValueError(
            f"F must be convex, got a term from {names}. Leave it out, or state a positive "
            "semidefinite matrix with ellipsoid(A, c)."
        )
    dtype = result_type(X, F, y)
    X, F, mask, y = padded_sample(X, unnamed(F), mask, y)
    problem = _Problem(X, F, mask, y, *solver_options(tol, max_steps))
    result, empty = _fit(Options(dtype, work_type(dtype, is_large=False), method=loss), problem)
    if not is_traced(empty) and empty:
        # A fit looks for points only near the scale of its data. This looks further, or raises.
        support(F, np.ones(X.shape[1], dtype))
        return Fit(jnp.zeros_like(result.beta), jnp.asarray(np.inf, dtype), result.converged)
    return result


class _Problem(NamedTuple):
    X: Array
    F: LinearClass
    mask: Array | None
    y: Array
    tol: Array
    max_steps: Array


def _prepare(options: Options, problem: _Problem) -> tuple[Any, Any]:
    X, F, mask, y, tol, max_steps = widened(problem)
    valid = _LABELS[options.method].are_valid(y, mask) & is_valid(F)
    (X, n), (y, _) = safe.counted_rows(X, mask), safe.counted_rows(y, mask)
    accuracy = float(np.finfo(options.dtype).eps)
    terms, unit = _terms(options.method, X, y, n, accuracy)
    short = _shortened(F, accuracy)
    shared, work = minimize.prepare(options, terms, short, tol, max_steps)
    return (shared, unit / n, valid & safe.all_finite(X, tol) & (n > 0)), work


def _finish(options: Options, prepared: Any, path: Any) -> tuple[Fit, Array]:
    shared, unit, valid = prepared
    least = minimize.finish(options, shared, path)
    beta, objective = (x.astype(options.dtype) for x in (least.beta, least.value * unit))
    return safe.nan_unless(valid & ~least.empty, Fit(beta, objective, least.converged)), least.empty


_fit = in_stages(_prepare, minimize.iterate, _finish)


def _shortened(F: LinearClass, accuracy: float) -> LinearClass:
    """The class with at most p rows in each ℓ2 norm."""
    radius = next((term.constant for term in F.terms if term.is_round_ball), jnp.inf)

    def shortened(term: Any) -> Any:
        if term.is_ball or not term.is_norm or term.q != 2:
            return term
        negligible = lax.stop_gradient(accuracy * (term.radius / radius) ** 2)
        return dataclasses.replace(term, matrix=compressed(term.matrix, accuracy, negligible))

    return LinearClass(tuple(map(shortened, F.terms)))


def _terms(
    loss: LossName, X: Array, y: Array, n: Array, accuracy: float
) -> tuple[Loss, Array | float]:
    """The summed loss with targets of order 1, and the unit of its values."""
    if loss in ("hinge", "logistic"):
        y, soft = lax.stop_gradient(y), loss == "logistic"
        # A row that is masked out has y = 0. At a margin of 0 it would cost the logistic loss ln 2.
        target = (jnp.abs(y) - 1) * _FAR_MARGIN if soft else jnp.abs(y)
        return Maxima(matrix=y[:, None] * X, constant=target, slope=0.0, soft=soft), 1.0
    scale = lax.stop_gradient(safe.norm(y) / jnp.sqrt(n))
    scale = jnp.where(scale > 0, scale, 1)
    if loss == "absolute":
        return Maxima(matrix=X / scale, constant=y / scale, slope=-1.0), scale
    rows = compressed(jnp.column_stack([X, y]) / (scale * jnp.sqrt(n)), accuracy)
    rows *= math.sqrt(len(rows))
    return Squares(matrix=rows[:, :-1], constant=rows[:, -1]), scale**2 * n / len(rows)
