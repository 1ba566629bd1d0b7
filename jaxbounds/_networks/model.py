"""The user's model: its checks, and scores that depend on one row alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._networks.posterior import Params, rounded_to
from jaxbounds._networks.rows import Rows, rows_at
from jaxbounds._numerics.optimizers import usual_promotion
from jaxbounds._numerics.retrace import Snapshot, in_shard_map, run_snapshot, snapshot
from jaxbounds._numerics.sealing import own_settings

Apply = Callable[[Params, Rows], Array]

# Among the arrays of so many rows, those that do not grow with the rows hardly count.
_TRACED_ROWS = 2**16
_RESULTS = {
    1: ("one number for each row, of shape (rows,)", "Take one column, or a difference of two."),
    2: (
        "scores of shape (rows, classes) alone, with at least 2 classes",
        "For one logit f, return jnp.stack([-f, f], axis=1) / 2.",
    ),
}
INFERENCE_MODE = (
    "It must need no key and no batch statistics: switch dropout off, and replace batch "
    "normalization by layer normalization, or by statistics from other rows."
)


class Model(NamedTuple):
    """`apply` as it is now.

    Attributes:
        apply: The user's function.
        of_one_row: Its traced program, whose leaves are the frozen weights.
        shape: Of one row's scores.
        row_bytes: One row's part of the largest array that it computes.
    """

    apply: Apply
    of_one_row: Snapshot
    shape: tuple[int, ...]
    row_bytes: float


def traced(function: Callable[..., Any], *arguments: Any) -> tuple[Snapshot, Any]:
    """`snapshot` on shapes alone, so that the program holds nothing of the caller's mesh."""
    with usual_promotion() if in_shard_map() else own_settings(wide=False):
        return snapshot(function, *jax.tree.map(_shape, arguments))


def _shape(leaf: Any, rows: int | None = None) -> jax.ShapeDtypeStruct:
    shape = leaf.shape if rows is None else (rows, *leaf.shape[1:])
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True))


def called(function: Callable[..., Any], *arguments: Any, light: bool = False) -> Any:
    """`function(*arguments)`, compiled as it is now, with all digits in its products."""
    with jax.default_matmul_precision("highest"), usual_promotion():
        if in_shard_map():
            return function(*jax.tree.map(jnp.asarray, arguments))
        program, _ = traced(function, *arguments)
    return run_snapshot(light, program, *arguments)


def for_rows(apply: Callable, params: Params, X: Rows, rows: int) -> tuple[Snapshot, Any]:
    with jax.default_matmul_precision("highest"):
        return traced(apply, params, jax.tree.map(lambda leaf: _shape(leaf, rows), X))


def checked_model(apply: Apply, params: Params, X: Rows, axes: int) -> Model:
    """`apply` has to give class scores if `axes` is 2, and a number for each row if it is 1."""
    if not callable(apply):
        raise TypeError(
            f"apply must be a function apply(params, rows), got {type(apply).__name__}."
        )
    try:
        of_one_row, scores = for_rows(apply, params, X, 1)
    except Exception as error:
        shapes = jax.tree.map(lambda leaf: (1, *leaf.shape[1:]), X)
        raise ValueError(
            f"apply(params, rows) failed on rows of shape {shapes} with "
            f"{type(error).__name__}: {error}\n{INFERENCE_MODE}"
        ) from error
    shape: Any = getattr(scores, "shape", ())
    if len(shape) != axes or shape[0] != 1 or any(size < 2 for size in shape[1:]):
        got = f"shape {shape}" if hasattr(scores, "shape") else f"a {type(scores).__name__}"
        wanted, advice = _RESULTS[axes]
        raise ValueError(f"apply must return {wanted}, got {got} for 1 row. {advice}")
    if not jnp.issubdtype(scores.dtype, jnp.floating):
        raise TypeError(f"apply must return floats, got {scores.dtype}.")
    of_many, _ = for_rows(functools.partial(scores_of, of_one_row), params, X, _TRACED_ROWS)
    return Model(apply, of_one_row, shape[1:], of_many.program.summary.largest / _TRACED_ROWS)


def scores_of(apply: Apply, params: Params, rows: Rows) -> Array:
    """The scores of each row in a batch of its own, so that no row can reach another."""
    scores = jax.vmap(lambda row: apply(params, rows_at(row, None))[0])(rows)
    # A tie in the model's own type must stay one.
    return rounded_to(scores, scores.dtype) if scores.dtype.itemsize < 4 else scores


def are_mistakes(scores: Array, y: Array) -> Array:
    """True unless the label's score is above every other. So a tie or a NaN is a mistake."""
    chex.assert_shape(scores, (len(y), None))
    # The winner is found without the label. XLA would compute a gathered score again, even behind
    # a barrier, and another rounding could then break a tie in the label's favour.
    first = lax.argmax(scores, 1, y.dtype)
    last = scores.shape[1] - 1 - lax.argmax(scores[:, ::-1], 1, y.dtype)
    return (first != y) | (last != y) | jnp.isnan(scores).any(1)
