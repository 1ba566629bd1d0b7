"""One way to call every optax optimizer, some of which ask for more than a gradient."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import optax
from jax import Array
from optax import contrib

Optimizer = optax.GradientTransformation


class OptimizerState(NamedTuple):
    """The optimizer's own state, and the slow weights of `lookahead`."""

    own: Any
    slow: Any


def checked_optimizer(optimizer: Any) -> Optimizer | None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be like optax.adam(0.1), got {optimizer!r}.")
    return optimizer


# Optax's own arithmetic mixes types and ranks, which a user's strict settings would refuse.
@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@usual_promotion()
def started(optimizer: Optimizer, point: Any) -> OptimizerState:
    own = optimizer.init(point)
    return OptimizerState(own, point if _holds(own, optax.LookaheadState) else None)


@usual_promotion()
def updated(
    optimizer: Optimizer,
    objective: Callable[[Any], Array],
    point: Any,
    value: Array,
    gradient: Any,
    state: OptimizerState,
    damping: Array | float = 1,
) -> tuple[Any, OptimizerState]:
    """The next point and state, in the types that they came in. `damping` shortens the step."""
    # Line searches, as in L-BFGS, ask for the objective itself.
    extras = {"value": value, "grad": gradient, "value_fn": objective}
    if _holds(state.own, contrib.SophiaState):
        extras["obj_fn"] = objective
    if _holds(state.own, contrib.SAMState):
        extras = {"grad_fn": lambda point, _: jax.grad(objective)(point)}
    if _holds(state.own, contrib.DifferentiallyPrivateAggregateState):
        # It takes a gradient for each example, and the objective counts as one.
        gradient = jax.tree.map(lambda leaf: leaf[None], gradient)
    update: Any = optax.with_extra_args_support(optimizer).update
    if state.slow is None:
        updates, own = update(gradient, state.own, point, **extras)
        after = OptimizerState(own, None)
    else:
        both, own = update(gradient, state.own, optax.LookaheadParams(point, state.slow), **extras)
        updates, after = both.fast, OptimizerState(own, optax.apply_updates(state.slow, both.slow))
    moved = jax.tree.map(lambda leaf, change: leaf + damping * change, point, updates)
    return optax.tree.cast_like((moved, after), (point, state))


def _holds(state: Any, kind: type) -> bool:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return any(isinstance(node, kind) for node in nodes)
