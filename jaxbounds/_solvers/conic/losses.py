"""Sums of losses, as blocks that the interior-point method minimizes."""

import abc
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.precision import eps
from jaxbounds._solvers.conic.block import Block, Linearized, State, aim, norm

_ROUNDINGS = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss(Block):
    """Σ_i loss(target_i − u_i), where u is the image of `unit` ∘ x.

    The unit stays outside the matrix, so that a batch of classes shares one copy of the data.
    """

    target: Array
    unit: Array | float = 1.0

    def image(self, x: Array) -> Array:
        return super().image(self.unit * x)

    def pull(self, y: Array) -> Array:
        return self.unit * super().pull(y)

    def whitened(self, T: Array) -> Self:
        return replace(super().whitened((self.unit * T.T).T), unit=1.0)

    @abc.abstractmethod
    def value(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def minorant(self, x: Array, z: Any) -> Array:
        """An affine function of x below `value`, with the slope that z gives it."""

    @abc.abstractmethod
    def central(self, x: Array, level: Array) -> State: ...

    def rounding(self, value: Array) -> Array:
        """How far rounding of the images, at the size of the targets, can move this value."""
        return _ROUNDINGS * eps(value) * self.value(jnp.zeros_like(self.matrix[0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Squares(Loss):
    """loss(r) = r². It has no cone: z is the derivative in u."""

    @property
    def degree(self) -> float:
        return 0

    @property
    def is_affine(self) -> bool:
        return False

    def value(self, x: Array) -> Array:
        return jnp.square(self.image(x) - self.target).sum()

    def rounding(self, value: Array) -> Array:
        error = _ROUNDINGS * eps(value) * norm(self.target)
        return error * (jnp.sqrt(value) + error)

    def minorant(self, x: Array, z: Array) -> Array:
        return (z * (self.image(x) - self.target - z / 4)).sum()

    def central(self, x: Array, level: Array) -> State:
        return State(jnp.zeros_like(self.target), 2 * (self.image(x) - self.target))

    def multipliers(self, z: Array) -> Array:
        return z

    def rate(self, point: Array, change: Array) -> Array:
        return jnp.zeros((), self.target.dtype)

    def linearize(self, state: State) -> Linearized:
        weights = jnp.full_like(self.target, 2)
        return Linearized(weights, None, lambda du, *_: State(state.s, 2 * du))


@dataclass(frozen=True, eq=False, kw_only=True)
class Maxima(Loss):
    """loss(r) = max(r, slope·r), or ln(exp(r) + exp(slope·r)) if `soft`.

    Each row has a height above both lines, and two multipliers that sum to 1. The soft maximum
    adds their entropy, so ln z joins each slack. The auxiliary variables are the heights and r.
    """

    slope: float
    soft: bool = False

    @property
    def degree(self) -> float:
        return 2 * len(self.matrix)

    @property
    def is_affine(self) -> bool:
        return not self.soft

    def value(self, x: Array) -> Array:
        r = self.target - self.image(x)
        return (jnp.logaddexp if self.soft else jnp.maximum)(r, self.slope * r).sum()

    def minorant(self, x: Array, z: tuple[Array, Array]) -> Array:
        first, second = z[0] / (z[0] + z[1]), z[1] / (z[0] + z[1])
        lines = (first + self.slope * second) * (self.target - self.image(x))
        entropy = -first * jnp.log(first) - second * jnp.log(second) if self.soft else 0
        return (lines + entropy).sum()

    def central(self, x: Array, level: Array) -> State:
        r = self.target - self.image(x)
        apart = (1 - self.slope) * r
        least = level * (1 + 2 * level / (jnp.abs(apart) + jnp.hypot(apart, 2 * level)))
        s = least + jnp.maximum(-apart, 0), least + jnp.maximum(apart, 0)
        return State(s, (level / s[0], level / s[1]), (r + s[0], r))

    def multipliers(self, z: tuple[Array, Array]) -> Array:
        return -z[0] - self.slope * z[1]

    def drift(self, state: State) -> Any:
        if not self.soft:
            return super().drift(state)
        s, z, (height, r) = state
        return height - r + jnp.log(z[0]) - s[0], height - self.slope * r + jnp.log(z[1]) - s[1]

    def linearize(self, state: State) -> Linearized:
        s, z, _ = state
        stiff = [z[j] / (s[j] + self.soft) for j in (0, 1)]
        both = stiff[0] + stiff[1]

        def respond(du: Array, drift: Any, level: Array | float, predicted: State | None) -> State:
            change = aim(state, level, predicted)
            moves = du + drift[0], self.slope * du + drift[1]
            free = [stiff[j] * (change[j] / z[j] - moves[j]) for j in (0, 1)]
            rise = (free[0] + free[1] + (z[0] + z[1] - 1)) / both
            dz = tuple(free[j] - stiff[j] * rise for j in (0, 1))
            ds = tuple((change[j] - s[j] * dz[j]) / z[j] for j in (0, 1))
            return State(ds, dz, (rise, -du))

        return Linearized((1 - self.slope) ** 2 * stiff[0] * (stiff[1] / both), None, respond)
