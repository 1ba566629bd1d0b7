"""The Rademacher and Gaussian complexities themselves, estimated from random draws."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, checked_sample, unnamed
from jaxbounds._classes.padding import padded_sample
from jaxbounds._complexity.closed_forms import ClosedForms, Wanted, closed_forms
from jaxbounds._complexity.draws import Draws, Kind, ignores_padding
from jaxbounds._complexity.estimate import Estimate, estimate
from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import is_small_and_eager, side_by_side
from jaxbounds._numerics.precision import in_float64, result_type
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._solvers.problem import Problem
from jaxbounds._solvers.support import (
    MAX_STEPS,
    TOLERANCE,
    Values,
    finds_sure_bounds,
    leaves_room,
    refuse_empty,
    solve_support,
    solver_options,
    support_size,
)
from jaxbounds._verified.outward import round_up

# Draws beyond this come in further rounds, so that memory does not grow with their number.
_ROUND_DRAWS = 32_768
# With more draws, `lower_bound` seldom narrows the interval by enough to repay its compilation.
_FEW_DRAWS = 255


def rademacher_complexity(
    key: Array,
    X: Numbers,
    F: LinearClass,
    *,
    draws: int = 1024,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
    tol: Numbers = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> Estimate:
    """The mean of sup over F of Σ σ_i βᵀx_i / n, over random signs σ.

    It sees every constraint, half-spaces and cones too. The interval comes from concentration
    inequalities, so it holds at any number of draws that was fixed beforehand. Draw afresh
    after tuning F. An empty class raises, or gives NaN when traced.

    Args:
        key: A JAX random key.
        X: The sample, (n, p).
        F: The class.
        draws: How many σ to draw.
        delta: The probability that the interval misses.
        mask: Rows where it is False do not count, whatever they hold.
        tol: The mean gap between the draws' upper and lower values that counts as converged.
        max_steps: The limit on the general solver's steps. The interval holds wherever it stops.

    Examples:
        >>> result = jb.rademacher_complexity(jax.random.key(0), [[1.0], [1.0]], jb.ball(1.0))
        >>> print(result.lower <= 0.5 <= result.upper)
        True
    """
    return _complexity("rademacher", key, X, F, draws, delta, mask, tol, max_steps)


def gaussian_complexity(
    key: Array,
    X: Numbers,
    F: LinearClass,
    *,
    draws: int = 1024,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
    tol: Numbers = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> Estimate:
    """As `rademacher_complexity`, with standard normal σ.

    Examples:
        >>> result = jb.gaussian_complexity(jax.random.key(0), [[1.0]], jb.ball(1.0))
        >>> print(result.lower <= np.sqrt(2 / np.pi) <= result.upper)
        True
    """
    return _complexity("gaussian", key, X, F, draws, delta, mask, tol, max_steps)


def _complexity(
    kind: Kind,
    key: Array,
    X: Numbers,
    F: LinearClass,
    draws: int,
    delta: Numbers,
    mask: Numbers | None,
    tol: Numbers,
    max_steps: int,
) -> Estimate:
    key, draws = checks.random_key(key), checks.static_count("draws", draws)
    X, F, mask = unnamed(checked_sample(X, F, mask))
    dtype, delta = result_type(X, F), checks.scalar("delta", delta, checks.OPEN_UNIT)
    sums = _draws(key, draws, mask, kind)
    problem = Problem(F, X, sums, *solver_options(tol, max_steps))
    is_small = draws <= _ROUND_DRAWS and is_small_and_eager((problem, delta), support_size(problem))
    if is_small and ignores_padding(key):
        may_be_flat = not leaves_room(in_float64(F))
        X, F, padded_mask = padded_sample(X, F, mask, keep_differences=may_be_flat)
        sums = dataclasses.replace(sums, mask=padded_mask, are_first=padded_mask is not mask)
        problem = problem._replace(F=F, X=X, directions=sums)

    wanted = Wanted(dtype, kind == "gaussian", draws <= _FEW_DRAWS, is_small)
    bounds = functools.partial(closed_forms, wanted, X, F, sums.mask)
    solve = functools.partial(_values, dtype, problem)
    if finds_sure_bounds(F, X.shape[1]) and not wanted.with_lower:
        sure, values = None, solve()
    else:
        sure, values = side_by_side(bounds, solve) if is_small else (bounds(), solve())
    refuse_empty(values.empty)
    sure = sure or ClosedForms(np.zeros((), dtype), *values.sure)
    return estimate(values.upper, values.lower, values.converged, sure, delta, kind, values.slack)


def mean_of_draws(
    dtype: np.dtype, key: Array, X: Array, F: LinearClass, draws: int, mask: Array | None
) -> Array:
    """The `mean` of `rademacher_complexity` in float64, without its interval. Inside `wide`."""
    values = _values(dtype, _default_problem(key, X, F, draws, mask))
    upper, slack = widened((values.upper, values.slack))
    return round_up(upper + lax.stop_gradient(slack.max()), roundings=draws + 1).mean()


def sampling_size(key: Array, X: Array, F: LinearClass, draws: int, mask: Array | None) -> int:
    """The work of `mean_of_draws`, in entries."""
    return support_size(_default_problem(key, X, F, draws, mask))


def _default_problem(key: Array, X: Array, F: LinearClass, draws: int, mask: Any) -> Problem:
    sums = _draws(key, draws, mask, "rademacher")
    return Problem(F, X, sums, *solver_options(TOLERANCE, MAX_STEPS))


def _draws(key: Array, draws: int, mask: Array | None, kind: Kind) -> Draws:
    return Draws(jax.random.key_data(key), mask, jax.random.key_impl(key), False, draws, kind)


def _values(dtype: np.dtype, problem: Problem) -> Values:
    if problem.directions.count(problem.X) > _ROUND_DRAWS:
        return _in_rounds(dtype, problem)
    return solve_support(problem, dtype, on_average=True)


@functools.partial(wide, static_argnums=0, size=lambda *_: math.inf)
def _in_rounds(dtype: np.dtype, problem: Problem) -> Values:
    whole: Any = problem.directions
    rounds = -(-whole.draws // _ROUND_DRAWS)

    def one_round(key: Array) -> Values:
        words, draws = jax.random.key_data(key), -(-whole.draws // rounds)
        sums = dataclasses.replace(whole, words=words, draws=draws)
        return _values(dtype, problem._replace(directions=sums))

    key = jax.random.wrap_key_data(whole.words, impl=whole.impl)
    values = lax.map(one_round, jax.random.split(key, rounds))
    upper, lower = (part.ravel()[: whole.draws] for part in (values.upper, values.lower))
    sure = jax.tree.map(jnp.max, values.sure)
    return values._replace(upper=upper, lower=lower, empty=values.empty.any(), sure=sure)
