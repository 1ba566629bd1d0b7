"""What the general solver needs from each kind of cone."""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxbounds._numerics.precision import dot


class State(NamedTuple):
    """A block's slacks s, multipliers z and auxiliary variables t, or a change of them."""

    s: Array
    z: Array
    t: Any = None


class Linearized(NamedTuple):
    """A block's share of one Newton system, with its auxiliary variables eliminated.

    Attributes:
        weights: The Hessian is `block.gram(weights) + low_rankᵀ low_rank`.
        low_rank: Its rows, or None.
        target: From μ and the predicted change to the multipliers that make s∘z = μ at fixed s.
        respond: From the image's change, what the slacks are missing, and that target, to the
            change of s, the new z, and the change of t.
    """

    weights: Array
    low_rank: Array | None
    target: Callable[[Array | float, State], Array]
    respond: Callable[[Array | float, Array | float, Array | float], State]


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(abc.ABC):
    """Conditions on the image `matrix @ x`. By default the slacks lie in an orthant."""

    matrix: Array
    constant: Array
    # Whether slacks and multipliers meet affine conditions, so that each can have its own step.
    is_affine = property(lambda self: True)

    @abc.abstractmethod
    def linearize(self, state: State) -> Linearized: ...

    @abc.abstractmethod
    def slack(self, x: Array, t: Any) -> Array: ...

    @abc.abstractmethod
    def multipliers(self, z: Array) -> Array:
        """y, one for each row of the matrix."""

    @property
    @abc.abstractmethod
    def degree(self) -> float:
        """The barrier's parameter: sᵀz on the central path at μ = 1."""

    def image(self, x: Array) -> Array:
        return dot(self.matrix, x)

    def adjoint(self, y: Array) -> Array:
        return dot(y, self.matrix)

    def whitened(self, T: Array) -> Self:
        """The block for changes Tξ of x."""
        return dataclasses.replace(self, matrix=dot(self.matrix, T))

    def gram(self, weights: Array) -> Array:
        return dot(self.matrix.T * weights, self.matrix)

    def squares(self, i: np.ndarray, j: np.ndarray) -> Array:
        """The entries (i, j) of the matrices that `gram` sums, one row for each weight."""
        return self.matrix[:, i] * self.matrix[:, j]

    def missing(self, state: State) -> Array | float:
        """How far a curved slack has strayed from its tracked value."""
        return 0.0

    def rate(self, point: Array, change: Array) -> Array:
        """1/α for the step α at which slacks or multipliers leave the cone."""
        return (-change / point).max()

    def aligned(self, state: State) -> State:
        """A state near this one whose Hessian has the curvature of the constraints."""
        return state


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraints(Block):
    """A block of constraints, each of them convex and with one entry of `constant`."""

    def start(self) -> Any:
        """Auxiliary variables that are strictly feasible at x = 0."""
        return None

    def central(self, s: Array) -> Array:
        """The multipliers at μ = 1."""
        return 1 / s

    def is_thin(self, s: Array, limit: Array) -> Array:
        """Which slacks are lengths below the limit."""
        return s < limit

    def loosened(self, extra: Array) -> Self:
        return dataclasses.replace(self, constant=self.constant + extra)


def orthant_target(s: Array) -> Callable[[Array | float, State], Array]:
    return lambda mu, predicted: (mu - predicted.s * predicted.z) / s
