"""The five kinds of constraint."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.blocks import Block, Factor, Form, Rows
from jaxbounds._classes.term import ConicForm, Constraint
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.trees import STATIC

# Rows of an equality that differ by less than this factor keep their proportions.
_UNEVEN = 16


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Norm(Constraint):
    """‖Mβ‖_q ≤ constant, or ‖Mβ‖₂² ≤ constant if `squared`. No matrix means the identity.

    At q = ∞ each row is a constraint of its own.
    """

    matrix: Array | None
    q: float = field(default=2.0, metadata=STATIC)
    squared: bool = field(default=False, metadata=STATIC)
    is_norm = True

    @property
    def radius(self) -> Array:
        """The bound on the norm itself."""
        return safe.steep_sqrt(self.constant) if self.squared else self.constant

    def left_side(self, beta: Array) -> Array:
        image = beta if self.matrix is None else dot(self.matrix, beta)
        if self.squared:
            return jnp.square(image).sum()
        return self._over_rows(jnp.abs(image) if image.ndim == 1 else safe.norm(image, axis=1))

    def size(self, p: int) -> Array:
        if self.matrix is None:
            return self._over_rows(jnp.ones(p, self.constant.dtype))
        return self._over_rows(safe.norm(self.matrix, axis=1))

    def formula(self) -> str:
        index = {1: "₁", 2: "₂", math.inf: "_∞"}.get(self.q, f"_{self.q:g}")
        return f"‖{'' if self.matrix is None else 'M'}β‖{index}{'²' if self.squared else ''}"

    def outer(self, p: int) -> tuple[Block, ...]:
        return (self._block(p, max(1.0, self._holder(p))),)

    def inner(self, p: int) -> tuple[Block, ...]:
        return (self._block(p, min(1.0, self._holder(p))),)

    def evened(self) -> Self:
        if self.matrix is None or self.q == math.inf:
            return self
        sizes = lax.stop_gradient(jnp.abs(self.matrix).max(1, keepdims=True))
        is_equality, largest = self.constant == 0, sizes.max()
        is_uneven = is_equality & ((sizes > 0) & (_UNEVEN * sizes < largest)).any()
        unit = jnp.where(is_equality, safe.usable_unit(largest), 1)
        matrix = self.matrix / jnp.where(is_uneven, safe.usable_unit(sizes), unit)
        # Rows in units of their own open at another rate. This is 0, with a slope of NaN there.
        unknown = 0 if self.squared else 0 * jnp.sqrt(jnp.where(is_uneven, self.constant, 1))
        return dataclasses.replace(self, matrix=matrix, constant=self.constant / unit + unknown)

    def count_weights(self, p: int) -> int:
        return self._count_rows(p) if self.q == math.inf else 1

    def conic(self, p: int) -> ConicForm:
        return ConicForm(self._explicit(p), self.q, None, self.radius)

    def halfspaces(self) -> list[tuple[Array, Array]]:
        if self.matrix is None or self.q != math.inf:
            return []
        return [(self.matrix, self.constant), (-self.matrix, self.constant)]

    def _over_rows(self, values: Array) -> Array:
        return values if self.q == math.inf else safe.norm(values, self.q)

    def _count_rows(self, p: int) -> int:
        return p if self.matrix is None else len(self.matrix)

    def _explicit(self, p: int) -> Array:
        return jnp.eye(p, dtype=self.constant.dtype) if self.matrix is None else self.matrix

    def _holder(self, p: int) -> float:
        """By Hölder's inequality, ‖x‖₂/‖x‖_q lies between this and 1."""
        return self._count_rows(p) ** (1 / 2 - 1 / self.q)

    def _block(self, p: int, factor: float) -> Block:
        if self.q == math.inf:
            return Rows(jnp.broadcast_to(self.radius, self._count_rows(p)), self._explicit(p))
        return Factor(self.radius[None] * factor, self.matrix)


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Quadratic(Constraint):
    """βᵀAβ ≤ constant for a symmetric A, which is positive semidefinite if `semidefinite`."""

    matrix: Array
    semidefinite: bool = field(metadata=STATIC)
    squared = True
    words = "βᵀAβ"

    def left_side(self, beta: Array) -> Array:
        return (beta * dot(self.matrix, beta)).sum()

    def size(self, p: int) -> Array:
        if self.semidefinite:
            return safe.sqrt(jnp.trace(self.matrix))
        # The trace of an indefinite matrix can vanish, so its eigenvalues count by magnitude.
        _, vectors = linalg.eigh(self.matrix)
        return safe.sqrt(jnp.abs((vectors * dot(self.matrix, vectors)).sum(0)).sum())

    def outer(self, p: int) -> tuple[Block, ...]:
        if self.semidefinite:
            return (Form(safe.steep_sqrt(self.constant)[None], self.matrix),)
        kept, radius = _indefinite_radius(self.constant)
        return (Form(radius[None], self.matrix * kept, semidefinite=False),)

    def conic(self, p: int) -> ConicForm | None:
        if not self.semidefinite:
            return None
        return ConicForm(self.matrix, 2.0, None, safe.steep_sqrt(self.constant), is_gram=True)


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Products(Constraint):
    """(left_iᵀβ)(right_iᵀβ) ≤ constant for each row i."""

    left: Array
    right: Array
    squared = True
    semidefinite = False
    words = "(uᵀβ)(vᵀβ)"

    def left_side(self, beta: Array) -> Array:
        products = dot(self.left, beta) * dot(self.right, beta)
        return products if beta.ndim == 1 else products.sum(1)

    def size(self, p: int) -> Array:
        return safe.sqrt(safe.norm(self.left, axis=1)) * safe.sqrt(safe.norm(self.right, axis=1))

    def outer(self, p: int) -> tuple[Block, ...]:
        kept, radius = _indefinite_radius(jnp.broadcast_to(self.constant, len(self.left)))
        return (Rows(radius, self.left * kept[:, None], self.right),)

    def count_weights(self, p: int) -> int:
        return len(self.left)


def _indefinite_radius(constant: Array) -> tuple[Array, Array]:
    """Which constraints are kept, and their radii. One with c ≤ 0 has to become 0 ≤ 1."""
    kept = ~(constant <= 0)
    return kept, jnp.sqrt(jnp.where(kept, constant, 1))


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Halfspaces(Constraint):
    """Cβ ≤ constant. A constant of +∞ switches its row off."""

    matrix: Array
    has_weight = False
    is_linear = True
    words = "Cβ"

    def left_side(self, beta: Array) -> Array:
        return dot(self.matrix, beta)

    def size(self, p: int) -> Array:
        return safe.norm(self.matrix, axis=1)

    def inner(self, p: int) -> tuple[Block, ...]:
        off = jnp.broadcast_to(self.constant == jnp.inf, len(self.matrix))
        rows = jnp.where(off[:, None], 0, self.matrix)
        return (Rows(jnp.where(off, 1, jnp.maximum(self.constant, 0)), rows),)

    def conic(self, p: int) -> ConicForm:
        return ConicForm(None, 2.0, -self.matrix, self.constant)

    def halfspaces(self) -> list[tuple[Array, Array]]:
        return [(self.matrix, self.constant)]

    def is_valid(self) -> Array:
        return safe.all_finite(self.matrix) & (self.constant > -jnp.inf).all()


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Cones(Constraint):
    """‖Mβ‖₂ − slopes_iᵀβ ≤ constant for each row i. A scalar M is that multiple of the identity."""

    matrix: Array
    slopes: Array
    has_weight = False
    words = "‖Mβ‖₂ − aᵀβ"

    @property
    def is_on_coefficients(self) -> bool:
        return self.matrix.ndim == 0

    def left_side(self, beta: Array) -> Array:
        image = self.matrix * beta if self.matrix.ndim == 0 else dot(self.matrix, beta)
        return safe.norm(image) - dot(self.slopes, beta)

    def magnitude(self, beta: Array) -> Array:
        same_way = dataclasses.replace(self, matrix=abs(self.matrix), slopes=-abs(self.slopes))
        return same_way.left_side(jnp.abs(beta))

    def size(self, p: int) -> Array:
        copies = p if self.matrix.ndim == 0 else 1
        return safe.norm(self.matrix) * math.sqrt(copies) + safe.norm(self.slopes, axis=1)

    def inner(self, p: int) -> tuple[Block, ...]:
        # The norm and the slope each get half of the constant.
        half = jnp.broadcast_to(jnp.maximum(self.constant, 0) / 2, len(self.slopes))
        return Factor(half.min()[None], self._explicit(p)), Rows(half, self.slopes)

    def conic(self, p: int) -> ConicForm:
        return ConicForm(self._explicit(p), 2.0, self.slopes, self.constant)

    def halfspaces(self) -> list[tuple[Array, Array]]:
        return [(-self.slopes, self.constant)]

    def _explicit(self, p: int) -> Array:
        M = self.matrix
        return M * jnp.eye(p, dtype=M.dtype) if M.ndim == 0 else M
