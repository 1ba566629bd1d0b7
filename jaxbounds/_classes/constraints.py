"""The five kinds of constraint. Each reads `left_side(beta) ≤ constant`.

A constant is a scalar, or has one entry for each row where rows are separate constraints.
`beta` is a vector. Norms and quadratic forms also take (p, outputs), and sum over the outputs.
"""

import abc
import dataclasses
import math
from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.trees import STATIC


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraint(abc.ABC):
    """One term of an intersection. `name` is the function that made it."""

    constant: Array
    name: str = field(metadata=STATIC)

    @property
    @abc.abstractmethod
    def dimension(self) -> int | None:
        """p, or None for a ball, which fits any."""

    @property
    def is_convex(self) -> bool:
        return True

    @property
    def is_squared(self) -> bool:
        """Whether the left side grows with the square of β. The constant's root is a length."""
        return False

    @abc.abstractmethod
    def left_side(self, beta: Array) -> Array:
        """A scalar, or one value for each row."""

    @abc.abstractmethod
    def size(self, p: int) -> Array:
        """sqrt(tr A) for the constraint's matrix A, shaped like the left side."""

    @abc.abstractmethod
    def formula(self) -> str:
        """The left side in words."""

    def is_valid(self) -> Array:
        """False for numbers that the constructor would have refused, had it seen them."""
        return safe.all_finite(self)

    def with_constant(self, constant: Array) -> "Constraint":
        return dataclasses.replace(self, constant=constant)


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Norm(Constraint):
    """‖Mβ‖_q ≤ constant, or ‖Mβ‖₂² ≤ constant if `squared`. No matrix means the identity.

    At q = ∞ each row is a constraint of its own.
    """

    matrix: Array | None
    q: float = field(default=2.0, metadata=STATIC)
    squared: bool = field(default=False, metadata=STATIC)

    @property
    def dimension(self) -> int | None:
        return None if self.matrix is None else self.matrix.shape[-1]

    @property
    def is_squared(self) -> bool:
        return self.squared

    @property
    def radius(self) -> Array:
        """The bound on the norm itself."""
        return safe.sqrt(self.constant) if self.squared else self.constant

    def left_side(self, beta: Array) -> Array:
        image = beta if self.matrix is None else dot(self.matrix, beta)
        if self.squared:
            return jnp.square(image).sum()
        return self._over_rows(jnp.abs(image) if image.ndim == 1 else safe.norm(image, axis=1))

    def size(self, p: int) -> Array:
        if self.matrix is None:
            return self._over_rows(jnp.ones(p, self.constant.dtype))
        return self._over_rows(safe.norm(self.matrix, axis=1))

    def _over_rows(self, values: Array) -> Array:
        return values if self.q == math.inf else safe.norm(values, self.q)

    def formula(self) -> str:
        index = {1: "₁", 2: "₂", math.inf: "_∞"}.get(self.q, f"_{self.q:g}")
        return f"‖{'' if self.matrix is None else 'M'}β‖{index}{'²' if self.squared else ''}"

    def is_valid(self) -> Array:
        return safe.all_finite(self) & (self.constant >= 0).all()


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Quadratic(Constraint):
    """βᵀAβ ≤ constant for a symmetric A, which is positive semidefinite if `semidefinite`."""

    matrix: Array
    semidefinite: bool = field(metadata=STATIC)

    @property
    def dimension(self) -> int:
        return self.matrix.shape[-1]

    @property
    def is_convex(self) -> bool:
        return self.semidefinite

    @property
    def is_squared(self) -> bool:
        return True

    def left_side(self, beta: Array) -> Array:
        return (beta * dot(self.matrix, beta)).sum()

    def size(self, p: int) -> Array:
        if self.semidefinite:
            return safe.sqrt(jnp.trace(self.matrix))
        # The trace of an indefinite matrix can vanish, so its eigenvalues count by magnitude.
        _, vectors = linalg.eigh(self.matrix)
        return safe.sqrt(jnp.abs((vectors * dot(self.matrix, vectors)).sum(0)).sum())

    def formula(self) -> str:
        return "βᵀAβ"

    def is_valid(self) -> Array:
        return safe.all_finite(self) & ((self.constant >= 0) | (not self.semidefinite))


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Products(Constraint):
    """(left_iᵀβ)(right_iᵀβ) ≤ constant for each row i."""

    left: Array
    right: Array

    @property
    def dimension(self) -> int:
        return self.left.shape[-1]

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def is_squared(self) -> bool:
        return True

    def left_side(self, beta: Array) -> Array:
        products = dot(self.left, beta) * dot(self.right, beta)
        return products if beta.ndim == 1 else products.sum(1)

    def size(self, p: int) -> Array:
        return safe.sqrt(safe.norm(self.left, axis=1) * safe.norm(self.right, axis=1))

    def formula(self) -> str:
        return "(uᵀβ)(vᵀβ)"


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Halfspaces(Constraint):
    """Cβ ≤ constant. A constant of +∞ switches its row off."""

    matrix: Array

    @property
    def dimension(self) -> int:
        return self.matrix.shape[-1]

    def left_side(self, beta: Array) -> Array:
        return dot(self.matrix, _one_output(self, beta))

    def size(self, p: int) -> Array:
        return safe.norm(self.matrix, axis=1)

    def formula(self) -> str:
        return "Cβ"

    def is_valid(self) -> Array:
        return safe.all_finite(self.matrix) & (self.constant > -jnp.inf).all()


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Cones(Constraint):
    """‖Mβ‖₂ − slopes_iᵀβ ≤ constant for each row i. A scalar M is that multiple of the identity."""

    matrix: Array
    slopes: Array

    @property
    def dimension(self) -> int:
        return self.slopes.shape[-1]

    def left_side(self, beta: Array) -> Array:
        beta = _one_output(self, beta)
        image = self.matrix * beta if self.matrix.ndim == 0 else dot(self.matrix, beta)
        return safe.norm(image) - dot(self.slopes, beta)

    def size(self, p: int) -> Array:
        copies = p if self.matrix.ndim == 0 else 1
        return safe.norm(self.matrix) * math.sqrt(copies) + safe.norm(self.slopes, axis=1)

    def formula(self) -> str:
        return "‖Mβ‖₂ − aᵀβ"


def _one_output(term: Constraint, beta: Array) -> Array:
    if beta.ndim != 1:
        raise ValueError(
            f"beta must be a vector for {term.name}, got shape {beta.shape}. Only norms and "
            "quadratic constraints have a meaning for several outputs."
        )
    return beta
