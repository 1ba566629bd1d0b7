"""What every method for the support function takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.wide import widened
from jaxbounds._verified.inequalities import Inequality
from jaxbounds._verified.support import Multipliers

# Beyond this relative gap a point is no solution, and has no derivative.
SOLVED = 2e-3


@register_kind
@dataclass(frozen=True, eq=False)
class Directions:
    """A linear map from the rows of X to the directions v. This one keeps the rows as they are."""

    def counted(self, X: Array) -> tuple[Array, Array | int]:
        """The rows that the map takes, and what every value is divided by."""
        return X, 1

    def of(self, X: Array, dtype: Any = np.float64) -> Array:
        """The directions, computed in this type. X need not be widened."""
        return widened(X).astype(dtype)

    def error(self, X: Array) -> Array | float:
        """At least the error of each entry of the directions in float64."""
        return 0.0

    def magnitude(self, sizes: Array) -> Array:
        """At least the length of each direction, if the rows have these lengths."""
        return sizes

    def count(self, X: Array) -> int:
        return X.size // X.shape[-1]

    def size(self, X: Array) -> int:
        """The work of `of`, in entries."""
        return X.size

    @property
    def is_exact_on_grid(self) -> bool:
        """Whether `of` takes the integers that `off_grid` passes, and rounds nothing then."""
        return False


class Problem(NamedTuple):
    """h(v) for each direction v. Once F is widened, `given` has its terms as they were."""

    F: LinearClass
    X: Array
    directions: Directions
    tol: Array
    max_steps: Array
    given: tuple[Constraint, ...] = ()


class Options(NamedTuple):
    """What is static.

    Attributes:
        dtype: The type of the results.
        work_type: That of the iterations.
        is_large: Whether running takes longer than compiling.
        on_average: Whether only the mean gap has to close, and β is not wanted.
        method: The module with the three stages, or for a fit the name of its loss.
        has_interior: Whether 0 is known to lie well inside the class, and a ball bounds it.
    """

    dtype: np.dtype
    work_type: np.dtype
    is_large: bool = False
    on_average: bool = False
    method: Any = None
    has_interior: bool = False


class Bracket(NamedTuple):
    """Verified values in float64, one for each direction.

    Attributes:
        upper: It has a derivative.
        lower: −∞ where no point was found.
        beta: The point, with a derivative unless only the mean is wanted.
        floor: A gap that counts as closed however small h is.
        empty: Whether the class was proved empty.
        slack: The values are for rows whose complexity, times n, is within this of X's.
        sure: If the method finds them on its way: n times the trace bound, and sup ‖Xβ‖₂.
    """

    upper: Array
    lower: Array
    beta: Array | None
    floor: Array
    empty: Array | bool = False
    slack: Array | float = 0.0
    sure: tuple[Array, Array] | None = None


def lagrangian(
    inequalities: Sequence[Inequality], V: Array, multipliers: Sequence[Multipliers], B: Array
) -> Array:
    """For each row of V and of B. At a solution it has the derivative of h."""
    value = (V * B).sum(1)
    for inequality, (y, t) in zip(inequalities, multipliers, strict=True):
        value += dot(inequality.prices(y, t), inequality.finite_bound)
        if y is not None:
            value -= (inequality.adjoint(y) * B).sum(1)
        if t is not None and inequality.slopes is not None:
            value += (dot(t, inequality.slopes) * B).sum(1)
    return value
