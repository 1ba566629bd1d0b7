"""Second-order cones, all in one block, with Nesterov–Todd scaling.

A point of a cone is a row (head, tail) with ‖tail‖₂ ≤ head.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.precision import HIGHEST, dot
from jaxbounds._numerics.trees import STATIC
from jaxbounds._solvers.conic.block import Constraints, Linearized, State


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class SecondOrderCones(Constraints):
    """‖tail‖₂ + head ≤ constant for each cone's slice (head, tail) of the image.

    The head is 0 for a norm constraint. Each barrier counts `weight` times. Once the block is
    whitened, `grams` has each cone's tailᵀtail − headᵀhead.
    """

    weight: float = field(metadata=STATIC)
    grams: Array | None = None

    @property
    def degree(self) -> float:
        return self.weight * len(self.constant)

    @property
    def _cones(self) -> Array:
        return self.matrix.reshape(len(self.constant), -1, self.matrix.shape[1])

    @property
    def _has_head(self) -> Array:
        return (self._cones[:, 0] != 0).any(1, keepdims=True)

    def shaped(self, u: Any) -> Array:
        """An image, with a row for each cone."""
        return u.reshape(len(self.constant), -1) if jnp.ndim(u) else u

    def slack(self, x: Array, t: None) -> Array:
        u = self.shaped(self.image(x))
        return self.constant[:, None] * _axis(u) - u

    def multipliers(self, z: Array) -> Array:
        return z.ravel()

    def central(self, s: Array) -> Array:
        return self.weight * _flip(s) / _lorentz(s, s)

    def is_thin(self, s: Array, limit: Array) -> Array:
        return s[:, :1] < limit

    def whitened(self, T: Array) -> "SecondOrderCones":
        block = super().whitened(T)
        cones = block._cones
        signed = cones * (1 - 2 * _axis(cones[..., 0]))[..., None]
        grams = jnp.einsum("kri,krj->kij", signed, cones, precision=HIGHEST)
        return dataclasses.replace(block, grams=grams)

    def squares(self, i: np.ndarray, j: np.ndarray) -> Array:
        assert self.grams is not None
        return self.grams[:, i, j]

    def gram(self, weights: Array) -> Array:
        assert self.grams is not None
        return dot(weights, self.grams.reshape(len(weights), -1)).reshape(self.grams.shape[1:])

    def rate(self, point: Array, change: Array) -> Array:
        """The change's eigenvalues relative to the point have this mean and this product."""
        det = _lorentz(point, point)
        mean, product = _lorentz(change, point) / det, _lorentz(change, change) / det
        return (jnp.sqrt(jnp.maximum(mean * mean - product, 0)) - mean).max()

    def aligned(self, state: State) -> State:
        """Off the path, Nesterov–Todd scaling has the wrong curvature."""
        return state._replace(z=state.z[:, :1] / state.s[:, :1] * _flip(state.s))

    def linearize(self, state: State) -> Linearized:
        s, z, _ = state
        s_det, z_det = _lorentz(s, s), _lorentz(z, z)
        curvature = jnp.sqrt(z_det) / jnp.sqrt(s_det)
        # The scaling W is a boost over √curvature, and W⁻¹s = Wz. Its inverse boosts toward w.
        w = (curvature * _flip(s) + z) * lax.rsqrt(2 * z_det + 2 * curvature * _inner(s, z))

        def target(mu: Any, predicted: State) -> Array:
            """μ/s less W⁻¹((W⁻¹ds ∘ W dz) / W⁻¹s), in the cone's Jordan algebra."""
            point, a, b = _boost(w, s), _boost(w, predicted.s), _boost(_flip(w), predicted.z)
            is_head = _axis(s) == 1
            product = jnp.where(is_head, _inner(a, b), a[:, :1] * b + b[:, :1] * a)
            head = _lorentz(point, product) / s_det
            quotient = jnp.where(is_head, head, (product - head * point) / point[:, :1])
            return mu * self.weight / s_det * _flip(s) - _boost(w, quotient)

        def respond(du: Any, missing: Any, target: Any) -> State:
            ds = jnp.broadcast_to(missing - self.shaped(du), s.shape).astype(s.dtype)
            return State(ds, target - curvature * (2 * _inner(w, ds) * w - _flip(ds)))

        along = w * jnp.sqrt(2 * curvature)
        low_rank = jnp.einsum("kr,kri->ki", along, self._cones, precision=HIGHEST)
        return Linearized(curvature[:, 0], low_rank, target, respond)

    def nearest(self, u: Array, s: Array) -> Array:
        """The change of the image nearest to u that the slacks s allow."""
        slack = s - u
        head, length = slack[:, :1], _tail_length(slack)
        # Without a head in the image the cone is a ball. With one, a long step ends at the apex.
        radius = jnp.where(self._has_head, jnp.maximum(head + length, 0) / 2, s[:, :1])
        new_head = jnp.where(self._has_head, jnp.maximum(head, radius), radius)
        kept = jnp.where(radius < length, radius / length, 1)
        return s - kept * slack - (new_head - kept * head) * _axis(s)

    def dual_feasible(self, y: Array) -> Array:
        """Multipliers in the cones. Heads that are part of the image stay."""
        length = _tail_length(y)
        head = jnp.where(self._has_head, jnp.maximum(y[:, :1], 0), length)
        return jnp.where(_axis(y) == 1, head, y * jnp.where(head < length, head / length, 1))

    def cost(self, y: Array, s: Array) -> Array:
        """At least yᵀu over those changes, for y from `dual_feasible`."""
        return (y * s).sum()


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class OnAxes(SecondOrderCones):
    """One cone without a head, whose tail is `scales` ∘ x. It needs no product."""

    scales: Array

    def image(self, x: Array) -> Array:
        return jnp.pad(self.scales * x, (1, 0))

    def adjoint(self, y: Array) -> Array:
        return self.scales * y[1:]


def _axis(like: Array) -> np.ndarray:
    return np.eye(1, like.shape[-1], dtype=like.dtype)


def _flip(x: Array) -> Array:
    return x * (2 * _axis(x) - 1)


def _inner(a: Array, b: Array) -> Array:
    return (a * b).sum(1, keepdims=True)


def _lorentz(a: Array, b: Array) -> Array:
    return _inner(a, _flip(b))


def _tail_length(x: Array) -> Array:
    return jnp.sqrt(_inner(x, x * (1 - _axis(x))))


def _boost(w: Array, x: Array) -> Array:
    """The hyperbolic rotation that takes the axis to w, applied to x."""
    halfway = w + _axis(w)
    return halfway * (_inner(halfway, x) / halfway[:, :1]) - _flip(x)
