"""The Rademacher complexity of any model, estimated from below by projected gradient ascent."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbounds._complexity.draws import signs_of_draw
from jaxbounds._networks import rows
from jaxbounds._networks.mixing import rows_stay_apart
from jaxbounds._networks.model import Apply, called, checked_model, scores_of
from jaxbounds._networks.posterior import Params, checked_params, require_structure
from jaxbounds._networks.rows import Rows, map_numbers, row_count, rows_at
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.optimizers import Optimizer, checked_optimizer, started, updated
from jaxbounds._numerics.retrace import in_shard_map
from jaxbounds._numerics.sealing import varying_alike
from jaxbounds._numerics.trees import chosen

Projection = Callable[[Params], Params]

# The first step's length, as a share of the norm of the weights.
_FIRST_LENGTH = 0.01
# A step is longer by the first factor after a gain, and shorter by the second after a loss.
_GROWTH, _DECAY = 1.2, 0.8
# Its square stays finite in float32.
_LONGEST = 1e15


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LowerEstimate:
    """A complexity that a class has at least, up to sampling error. No certificate takes it.

    Attributes:
        mean: Over the draws, of the best correlation with the signs that ascent found.
        standard_error: Of that mean.
    """

    mean: Array
    standard_error: Array


def rademacher_lower_estimate(
    key: Array,
    X: Rows,
    apply: Apply,
    params: Params,
    *,
    project: Projection | None = None,
    draws: int = 32,
    steps: int = 200,
    optimizer: Optimizer | None = None,
) -> LowerEstimate:
    """Estimates E max (1/n)·Σ σ_i·apply(params, X)_i from below, for random signs σ.

    For each draw of σ, projected gradient ascent looks for the best model of the class, and may
    miss it. Derivatives pass through every step.

    Args:
        key: With the same key and `draws`, `rademacher_complexity` draws the same signs.
        X: An array of n rows, or a pytree of such arrays.
        apply: A pure function `apply(params, rows)` that gives one number for each row.
        params: Where each ascent starts. Two layers of zeros have no gradient to follow.
        project: Maps any params into the class, as those of `optax.projections` do. None allows
            all params, which suits a model with bounded outputs.
        draws: How many σ to draw.
        steps: Of each ascent.
        optimizer: From optax. It minimizes the negative correlation. By default each step follows
            the gradient, at a length that adapts itself to any scale.

    Examples:
        >>> import optax
        >>> key, X, apply = jax.random.key(0), np.eye(4), lambda w, rows: rows @ w
        >>> ball = lambda w: optax.projections.projection_l2_ball(w, 3.0)
        >>> estimate = jb.networks.rademacher_lower_estimate(key, X, apply, X[0], project=ball)
        >>> print(f"{estimate.mean:.3f}")
        1.500
    """
    key, X, optimizer = checks.random_key(key), rows.checked_rows(X), checked_optimizer(optimizer)
    draws, steps = checks.static_count("draws", draws), checks.static_count("steps", steps)
    if project is not None and not callable(project):
        raise TypeError(f"project must be a function of the params, got {project!r}.")
    start, n = checked_params("params", params), row_count(X)
    types = jax.tree.map(jnp.result_type, params)

    def in_own_types(point: Params) -> Params:
        return jax.tree.map(lambda leaf, dtype: leaf.astype(dtype), point, types)

    model = checked_model(apply, in_own_types(start), X, axes=1)
    apart = rows_stay_apart(model, in_own_types(start), X)
    weight_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(start))

    def estimate(at_once: int, key: Array, X: Rows, start: Params, apart: Array) -> LowerEstimate:
        def of_draw(signs: Array) -> Array:
            def loss(point: Params) -> Array:
                return -(signs * _outputs(apply, in_own_types(point), X, at_once)).mean()

            return -_least(loss, start, project, optimizer or _adaptive_steps(), steps)

        def of_draws(numbers: Array) -> Array:
            # Some kinds of key draw differently under `vmap`.
            return jax.vmap(of_draw)(lax.map(lambda t: signs_of_draw(key, t, draws, n), numbers))

        values = map_numbers(of_draws, draws, max(at_once // n, 1))
        spread = safe.norm(values - values.mean())
        error = spread / math.sqrt(draws * (draws - 1)) if draws > 1 else spread + jnp.inf
        return safe.nan_unless(
            apart & safe.all_finite(X, start), LowerEstimate(values.mean(), error)
        )

    def run(at_once: int) -> LowerEstimate:
        return called(functools.partial(estimate, at_once), key, X, start, apart)

    return rows.within_memory(run, n * draws, model.row_bytes + weight_bytes / n)


def _outputs(apply: Apply, params: Params, X: Rows, at_once: int) -> Array:
    if at_once >= row_count(X):
        return scores_of(apply, params, X)
    # The backward pass computes a chunk's activations again, rather than keep those of all rows.
    of_chunk = jax.checkpoint(lambda numbers: scores_of(apply, params, rows_at(X, numbers)))
    return map_numbers(of_chunk, row_count(X), at_once)


class _Descent(NamedTuple):
    point: Params
    moments: Any
    best: Params
    least: Array


def _least(
    loss: Callable[[Params], Array],
    start: Params,
    project: Projection | None,
    optimizer: Optimizer,
    steps: int,
) -> Array:
    """The least loss on the path of a projected descent."""

    def feasible(point: Params) -> Params:
        projected = point if project is None else project(point)
        require_structure("project(params)", projected, start)
        return optax.tree.cast_like(projected, start)

    def step(state: _Descent, _: None) -> tuple[_Descent, None]:
        value, gradient = jax.value_and_grad(loss)(state.point)
        kept = state.best, state.least
        best, least = chosen(value < state.least, (state.point, value), kept)
        point, moments = updated(optimizer, loss, state.point, value, gradient, state.moments)
        return _Descent(feasible(point), moments, best, least), None

    start = feasible(start)
    never = jnp.full((), jnp.inf, jax.eval_shape(loss, start).dtype)
    first = _Descent(start, started(optimizer, start), start, never)
    if in_shard_map():
        # The gradient in a point that all devices share would be summed over them.
        first, _ = varying_alike((first, loss(start)))
    last, _ = lax.scan(jax.checkpoint(step), first, length=steps + 1)
    # A projection from far outside can miss the class by a rounding of the step's length.
    return loss(feasible(last.best))


class _Stride(NamedTuple):
    length: Array
    last_value: Array


def _adaptive_steps() -> Optimizer:
    """Steps along the gradient itself. Adam's would stop short of the best point of a ball."""

    def init(params: Params) -> _Stride:
        size = lax.stop_gradient(optax.tree.norm(params))
        return _Stride(_FIRST_LENGTH * jnp.where(size > 0, size, 1), jnp.full_like(size, jnp.inf))

    def update(gradient: Params, state: _Stride, params: Params = None, **extra: Any) -> tuple:
        factor = jnp.where(extra["value"] <= state.last_value, _GROWTH, _DECAY)
        length = jnp.minimum(factor * state.length, _LONGEST)
        size = safe.norm(jnp.stack([safe.norm(leaf) for leaf in jax.tree.leaves(gradient)]))
        updates = jax.tree.map(lambda leaf: -length * safe.divide(leaf, size), gradient)
        return updates, _Stride(length, extra["value"])

    return optax.GradientTransformationExtraArgs(init, update)  # pyright: ignore
