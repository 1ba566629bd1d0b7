"""Second-order cones, all in one block, with Nesterov–Todd scaling.

A point of a cone is a pair (head, tail) with ‖tail‖₂ ≤ head. For K cones the head has shape
(K, 1) and the tail (K, rows).
"""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxbounds._numerics import safe
from jaxbounds._numerics.precision import eps, sum_rounding
from jaxbounds._solvers.conic.block import STATIC, Bound, Linearized, State

Point = tuple[Array, Array]


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class Rounds(Bound):
    """‖tail‖₂ + head ≤ constant for each cone's slice (head, tail) of the image.

    The head is 0 for a norm constraint. Where the tail is only a factor of a quadratic form, the
    form lies between ‖tail‖² and ‖tail‖² + ‖haze ∘ x‖². Each barrier counts `weight` times.
    """

    haze: Array
    weight: float = field(metadata=STATIC)

    @property
    def degree(self) -> float:
        return self.weight * len(self.constant)

    @property
    def _cones(self) -> Array:
        return self.matrix.reshape(len(self.constant), -1, self.matrix.shape[1])

    def _split(self, u: Array) -> Point:
        u = u.reshape(len(self.constant), -1)
        return u[:, :1], u[:, 1:]

    def excess(self, x: Array) -> Array:
        head, tail = self._split(self.image(x))
        return head[:, 0] + _length(tail)[:, 0] - self.constant

    def doubt(self, x: Array) -> Array:
        """How much the haze may add to `excess`."""
        length = _length(self._split(self.image(x))[1])
        return (jnp.hypot(length, _length(self.haze * x)) - length)[:, 0]

    def slack(self, x: Array, t: None) -> Point:
        head, tail = self._split(self.image(x))
        return self.constant[:, None] - head, -tail

    def multipliers(self, z: Point) -> Array:
        return jnp.concatenate(z, axis=1).ravel()

    def certain(self, z: Point) -> Array:
        least = _length(z[1]) * (1 + sum_rounding(z[1], z[1].shape[1]))
        has_head = (self._cones[:, 0] != 0).any(1, keepdims=True)
        return self.multipliers((jnp.where(has_head, jnp.maximum(z[0], least), least), z[1]))

    def cost(self, y: Array) -> Array:
        return self.constant * self._split(y)[0][:, 0]

    def central(self, s: Point, t: None) -> State:
        scale = self.weight / jnp.square(_root_det(s))
        return State(s, (scale * s[0], -scale * s[1]))

    def rounding(self, size: Array) -> Array:
        return eps(size) * _length(safe.norm(self._cones, axis=1) * size)[:, 0]

    def pull_rounding(self, y: Array) -> Array:
        return 2 * eps(y) * (self._split(y)[0] * safe.norm(self._cones, axis=1)).sum(0)

    def squares(self) -> Array:
        cones = self._cones
        signed = cones.at[:, 0].multiply(-1)
        return jnp.einsum("kri,krj->kij", signed, cones, precision=lax.Precision.HIGHEST)

    def gram(self, weights: Array) -> Array:
        by_row = jnp.broadcast_to(weights[:, None], self._cones.shape[:2])
        return super().gram(by_row.at[:, 0].multiply(-1).ravel())

    def rate(self, point: Point, change: Point) -> Array:
        size = _root_det(point)
        head, tail = _boost((point[0] / size, -point[1] / size), change)
        return ((_length(tail) - head) / size).max()

    def linearize(self, state: State) -> Linearized:
        s, z = state.s, state.z
        s_size, z_size = _root_det(s), _root_det(z)
        cosine = (s[0] * z[0] + _inner(s[1], z[1])) / (s_size * z_size)
        length = jnp.sqrt(2 + 2 * cosine)
        w = (s[0] / s_size + z[0] / z_size) / length, (s[1] / s_size - z[1] / z_size) / length
        inverse, eta = (w[0], -w[1]), jnp.sqrt(s_size / z_size)

        def shrink(u: Point) -> Point:
            head, tail = _boost(inverse, u)
            return head / eta, tail / eta

        scaled = shrink(s)

        def respond(
            du: Array, drift: Point, level: Array | float, predicted: State | None
        ) -> State:
            head, tail = self._split(du)
            ds = drift[0] - head, drift[1] - tail
            wanted = level * self.weight + jnp.zeros_like(head), jnp.zeros_like(tail)
            if predicted is not None:
                a, b = shrink(predicted.s), _boost(w, predicted.z)
                wanted = (
                    wanted[0] - eta * (a[0] * b[0] + _inner(a[1], b[1])),
                    -eta * (a[0] * b[1] + b[0] * a[1]),
                )
            # Division by `scaled` in the cone's Jordan algebra.
            head = (scaled[0] * wanted[0] - _inner(scaled[1], wanted[1])) / (s_size * z_size)
            tail = (wanted[1] - head * scaled[1]) / scaled[0]
            moved = shrink(ds)
            head, tail = shrink((head - moved[0], tail - moved[1]))
            return State(ds, (head - z[0], tail - z[1]))

        along = jnp.concatenate(inverse, axis=1) * (2**0.5 / eta)
        spikes = jnp.einsum("kr,kri->ki", along, self._cones, precision=lax.Precision.HIGHEST)
        return Linearized((z_size / s_size)[:, 0], spikes, respond)


def _inner(a: Array, b: Array) -> Array:
    return (a * b).sum(1, keepdims=True)


def _length(tail: Array) -> Array:
    return jnp.sqrt(_inner(tail, tail))


def _root_det(point: Point) -> Array:
    length = _length(point[1])
    return jnp.sqrt((point[0] - length) * (point[0] + length))


def _boost(w: Point, u: Point) -> Point:
    """The hyperbolic rotation that takes (1, 0) to w, applied to u."""
    along = _inner(w[1], u[1])
    return w[0] * u[0] + along, u[1] + (u[0] + along / (1 + w[0])) * w[1]
