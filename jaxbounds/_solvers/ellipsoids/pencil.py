"""Two ellipsoids in coordinates where both are diagonal. A step of the search then costs O(p)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import safe
from jaxbounds._numerics.precision import dot

_MAX_STEPS = 64
# In log-odds: the longest step, and the farthest point short of an end.
_LONGEST_STEP, _FARTHEST = 8, 72.0
# The squared length of a search's last step, unless only a mean is wanted.
EXACT = 1e-13
# At a pole a Newton step cancels, so it is taken as if γ had stopped this far short of it.
_SHORT_OF_POLE = 1e-8


class Optimum(NamedTuple):
    """For each row u: a multiple of z, z, the multipliers, and the Lagrangian's Hessian."""

    ray: Array
    z: Array
    multipliers: Array
    hessian: Array


class _Search(NamedTuple):
    odds: Array
    low: Array
    high: Array
    is_open: Array
    step: Array


class Pencil(NamedTuple):
    """The z with Σ_j values[k, j]·z_j² ≤ 1 for both k.

    The largest uᵀz is the least root of Σ_j u_j²/(γ·values)_j over the γ between the two `ends`,
    which keep every denominator positive. A point between them is named by its log-odds, which
    resolves both ends. ±∞ are the ends themselves.
    """

    values: Array
    ends: Array

    @staticmethod
    def of(values: Array, margin: Array | float) -> "Pencil":
        """Stops `margin` short of a pole, also one where u_j = 0: past it the sum is too low."""
        a, b = values - margin
        least_second = jnp.where(a <= 0, -a / b, 0).max()
        least_first = jnp.where(b <= 0, -b / a, 0).max()
        ends = jnp.array([[1, least_second], [least_first, 1]])
        return Pencil(values, ends / ends.sum(1, keepdims=True))

    def search(self, U: Array, start: Array | float, tolerance: Array | float) -> Array:
        """The best log-odds for each row, by Newton steps inside a shrinking bracket."""
        (a, b), w = dot(self.ends, self.values), U * U
        products = jnp.stack([a * a, a * b, b * b])

        def cubes(odds: Array) -> Array:
            return (jax.nn.sigmoid(odds) * a + jax.nn.sigmoid(-odds) * b) ** 3

        # All rows start at one point, so one product gives the ends' slopes and the first step.
        columns = jnp.vstack([(b - a) / a / a, (a - b) / b / b, products / cubes(jnp.array(start))])
        slopes, at_start = jnp.split(dot(w, columns.T), [2], axis=1)
        is_inside = (slopes > 0).all(1)

        def advance(state: _Search) -> _Search:
            odds, low, high, is_open, step = state
            # One quotient gives all three sums. A second would cost more than the rest together.
            own, mixed, other = lax.cond(
                step == 0, lambda: at_start, lambda: dot(w / cubes(odds[:, None]), products.T)
            ).T
            t, s = jax.nn.sigmoid(odds), jax.nn.sigmoid(-odds)
            first, second = t * own + s * mixed, t * mixed + s * other
            # The two forms are equal at the optimum, and the log of their ratio is nearly linear.
            imbalance = jnp.log(first / second)
            slope = jnp.maximum(2 * (1 - mixed * (s / first + t / second)), EXACT)
            low, high = jnp.where(imbalance > 0, odds, low), jnp.where(imbalance > 0, high, odds)
            change = (imbalance / slope).clip(-_LONGEST_STEP, _LONGEST_STEP)
            # Newton's method squares the error, so the last step needs no check.
            is_settled = jnp.abs(imbalance * change) + change**2 < tolerance
            is_within = is_settled | ((low < odds + change) & (odds + change < high))
            odds = jnp.where(is_within, odds + change, (low + high) / 2)
            is_open &= ~is_settled & (high - low > tolerance) & ~jnp.isnan(imbalance)
            return _Search(odds, low, high, is_open, step + 1)

        def goes_on(state: _Search) -> Array:
            return state.is_open.any() & (state.step < _MAX_STEPS)

        end = jnp.full(len(U), _FARTHEST)
        first = _Search(jnp.full(len(U), start, float), -end, end, is_inside, jnp.int32(0))
        odds = lax.while_loop(goes_on, advance, first).odds
        return jnp.where(is_inside, odds, jnp.where(slopes[:, 0] <= 0, jnp.inf, -jnp.inf))

    def weights(self, odds: Array) -> Array:
        """γ for each of the log-odds."""
        first, second = jax.nn.sigmoid(jnp.stack([odds, -odds]))[..., None]
        return first * self.ends[0] + second * self.ends[1]

    def optimum(self, U: Array, odds: Array, has_poles: bool) -> Optimum:
        gamma = self.weights(odds)
        denominators = gamma[:, :1] * self.values[0] + gamma[:, 1:] * self.values[1]
        z = U / denominators
        value = jnp.sqrt((U * z).sum(1, keepdims=True))
        if has_poles:
            z = jnp.where(z < 0, -1, 1) * jnp.sqrt(z * z + self._null_squares(odds, z))
            denominators = jnp.maximum(denominators, _SHORT_OF_POLE * dot(gamma, abs(self.values)))
        scaled = z * safe.divide(1.0, value)
        return Optimum(z, scaled, gamma * value / 2, value * denominators)

    def _null_squares(self, odds: Array, z: Array) -> Array:
        """What to add to each z_j² so that both constraints are tight, where γ stops at a pole.

        The optimum then has a part along the direction in which A_γ turns singular.
        """
        difference = self.values[0] - self.values[1]
        excess, at_ends = dot(z * z, difference), dot(self.ends, self.values)
        added = jnp.zeros_like(z)
        for k, sign in enumerate((1, -1)):
            gain = -sign * difference
            pole = jnp.argmin(jnp.where(gain > 0, at_ends[k] / gain, jnp.inf))
            stopped = (odds == sign * jnp.inf) & (self.ends[k, 1 - k] > 0) & (gain[pole] > 0)
            amount = jnp.where(stopped, jnp.maximum(sign * excess, 0) / gain[pole], 0)
            added += amount[:, None] * (jnp.arange(len(gain)) == pole)
        return added
