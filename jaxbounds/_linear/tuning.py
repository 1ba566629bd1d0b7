"""Constants that were chosen on the sample: a union bound over a geometric grid."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.linear_class import LinearClass, largest_finite
from jaxbounds._classes.term import Constraint

# η. A finer grid rounds less and pays more; the two balance near here for any useful bound.
RATIO = 1.05
# Twice the distance of a rounded constant from its grid point in float64: two logarithms up to 710.
GRID_ROUNDINGS = 2**16
_SPREAD = 1 / math.log(RATIO)
_LOG_TOTAL_WEIGHT = math.log(math.pi / _SPREAD / math.tanh(math.pi * _SPREAD))
# Keeps the smooth bound above the rounded one where solvers stop just short of their optimum.
_HEADROOM = 1.001
# Stands for an infinite slope, which a factor of 0 would turn into NaN.
STEEP = 1e15


class Tuned(NamedTuple):
    """Take `factor` times the complexity of `F`, and add `cost` to ln(1/δ)."""

    F: LinearClass
    factor: float
    cost: Array


def stretched(term: Constraint, factor: Array) -> Constraint:
    """The term with its positive constants `factor` times as long."""
    movable = term.is_movable
    longer = jnp.where(movable, term.constant, 0) * (factor**2 if term.squared else factor)
    return term.with_constant(jnp.where(movable, longer, term.constant))


def on_grid(F: LinearClass, used: tuple[bool, ...], unit: Array, smooth: bool) -> Tuned:
    """Rounds each used constant up to unit·η^j, or bounds the result smoothly.

    A term that the complexity does not use is free: the bound is that of the class without it.
    """
    terms, cost = [], jnp.zeros_like(unit)
    for term, is_used in zip(F.terms, used, strict=True):
        if is_used:
            term, own = _on_grid(term, unit, smooth)
            cost += own
        terms.append(term)
    return Tuned(LinearClass(tuple(terms)), RATIO * _HEADROOM if smooth else 1.0, cost)


def _on_grid(term: Constraint, unit: Array, smooth: bool) -> tuple[Constraint, Array]:
    # A negative constant would not grow with the others. At 0 it needs no grid.
    term = term.with_constant(jnp.where(term.constant < 0, 0, term.constant))
    largest = largest_finite(term.constant)
    tuned = largest > 0
    log_length = jnp.log(jnp.where(tuned, largest, 1)) / (2 if term.squared else 1)
    place = (log_length - jnp.log(unit)) * _SPREAD
    if smooth:
        index = jnp.sqrt((place + 0.5) ** 2 + 0.25) + 0.5
    else:
        index = jnp.ceil(place)
        term = stretched(term, jnp.exp((index - place) / _SPREAD))
    cost = _LOG_TOTAL_WEIGHT + jnp.log(_SPREAD**2 + index**2)
    # The cost jumps at 0, which is free.
    return term, jnp.where(tuned, cost, STEEP * largest)
