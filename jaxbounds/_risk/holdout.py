"""Bounds for one model, from examples that it has never seen."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.namespace import namespace
from jaxbounds._numerics.precision import in_float64, result_type, tiny
from jaxbounds._numerics.steps import refusing_derivative
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk import certificate, inputs, labels
from jaxbounds._risk.certificate import EACH_CLASS, ERROR_RATE, RANDOM_ROWS, Certificate
from jaxbounds._risk.inputs import DoubleWord
from jaxbounds._risk.inverses import clopper_pearson, upper_mean
from jaxbounds._risk.losses import Clipped
from jaxbounds._risk.scalar import check, scalar_bound

_FRESH_ROWS = "these rows had no part in training or choosing the model, its features or its clip"
_ROW_BY_ROW = "the model predicts each row alone"
_WHOLE_NUMBERS = (
    "holdout_bound has no derivative in mistakes or n, which are whole numbers. Take a "
    "difference, or use holdout_loss_bound, which is smooth in mean_loss."
)


def holdout_certificate(
    y: Any,
    predicted: Any,
    *,
    classes: Sequence[Any] | None = None,
    clip: Numbers | None = None,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Certificate:
    """Certifies any model by its predictions on rows that it has never seen.

    The risk is `holdout_bound` of the mistakes, or with `clip`, `holdout_loss_bound`.

    Args:
        y: n labels: numbers, or outside `jit` also text.
        predicted: The model's n labels. Pandas indexes that disagree are refused.
        classes: A list of labels. `risk` then has an entry for each: the error rate on that
            class, at δ/len(classes), so that all hold together. An absent class gets 1.
        clip: Asks for regression, and bounds the mean of min(|predicted − y|, clip).
        delta: The probability that the bound fails.
        mask: Which rows count.

    Examples:
        >>> y, predicted = ["well"] * 95 + ["ill"] * 5, ["well"] * 100
        >>> print(f"{jb.holdout_certificate(y, predicted).risk:.4f}")
        0.1023
        >>> print(jb.holdout_certificate(y, predicted, classes=["ill", "well"]).risk.round(2))
        [1.   0.04]
    """
    rows = _checked(y, predicted, classes, clip, delta, mask)
    real = None if clip is None else (checks.floats("y", y), checks.floats("predicted", predicted))
    dtype = result_type(real, rows.clip, rows.delta)
    if checks.is_traced(rows):
        return _traced_certificate(dtype, rows)
    # One JAX array, even a mask, would move the work to JAX's float32.
    exact = _certificate(in_float64(jax.device_get(rows)))
    return jax.device_put(certificate.narrowed(exact, dtype))


def holdout_on_host(
    y: Any, predicted: Any, *, classes: Any = None, clip: Any = None, delta: float = 0.05
) -> Certificate:
    """`holdout_certificate` in NumPy's float64. It starts no JAX backend."""
    clip = None if clip is None else np.asarray(clip)
    return _certificate(in_float64(_checked(y, predicted, classes, clip, np.asarray(delta), None)))


class _HeldOut(NamedTuple):
    y: DoubleWord
    predicted: DoubleWord
    classes: DoubleWord | None
    mask: Array
    clip: Array | None
    delta: Array


def _checked(y: Any, predicted: Any, classes: Any, clip: Any, delta: Any, mask: Any) -> _HeldOut:
    if clip is not None:
        if classes is not None:
            raise ValueError("classes is for labels, and clip for regression. Pass one of them.")
        clip = checks.constant("clip", clip, checks.POSITIVE)
    paired = labels.paired(y, predicted, classes, mask, real=clip is not None)
    return _HeldOut(*paired, clip, inputs.failure_probability(delta))


def _certificate(rows: _HeldOut) -> Certificate:
    """From float64, on the host or inside `wide`."""
    xp = namespace(rows)
    counted, log_inv_delta = rows.mask, -xp.log(rows.delta)
    residuals = xp.where(counted, rows.predicted - rows.y, 0)
    if rows.classes is not None:
        counted = counted & (rows.y - jax.tree.map(lambda x: x.reshape(-1, 1), rows.classes) == 0)
        log_inv_delta += math.log(len(counted))
    n = counted.sum(-1).astype(np.float64)
    if rows.clip is None:
        mistakes = (counted & (residuals != 0)).sum(-1).astype(np.float64)
        risk, empirical = clopper_pearson(mistakes, n, log_inv_delta), mistakes / xp.maximum(n, 1)
        name, ceiling = "Clopper–Pearson", xp.ones_like(rows.delta)
        quantity = ERROR_RATE if rows.classes is None else EACH_CLASS
    else:
        # In units of the clip, where no sum leaves the range of the floats.
        share = (xp.minimum(abs(residuals), rows.clip) / rows.clip).sum() / n
        limit = upper_mean(share, log_inv_delta / n, roundings=len(residuals) + 32)
        risk, empirical = xp.maximum(rows.clip * limit, tiny(limit)), rows.clip * share
        name, ceiling, quantity = "Chernoff", rows.clip, Clipped(rows.clip, 1).quantity
    parts = risk, empirical, xp.zeros_like(risk), risk - empirical
    method, assumptions = f"hold-out ({name})", (_FRESH_ROWS, RANDOM_ROWS, _ROW_BY_ROW)
    return Certificate(*parts, rows.delta, method, False, assumptions, quantity, ceiling=ceiling)


@functools.partial(wide, static_argnums=0)
def _traced_certificate(dtype: np.dtype, rows: _HeldOut) -> Certificate:
    rows = widened(rows)
    counted = [jnp.where(rows.mask, labels.high, 0) for labels in (rows.y, rows.predicted)]
    valid = safe.all_finite(counted, rows.clip, rows.delta) & rows.mask.any()
    most = 1 if rows.clip is None else math.inf
    return certificate.rounded(_certificate(rows), dtype, valid, most=most)


def _count(name: str, value: Numbers, allowed: checks.Range, advice: str = "") -> Any:
    return refusing_derivative(checks.whole(name, value, allowed, None, advice), _WHOLE_NUMBERS)


@scalar_bound(
    lambda mistakes, n: mistakes <= n,
    "mistakes must be at most n, got {:.0f} mistakes on {:.0f} examples.",
    most=1,
    mistakes=check(_count, checks.COUNT, "Pass a count, not a rate."),
    n=check(_count, checks.SIZE),
    delta=lambda _, delta: inputs.failure_probability(delta, None),
)
def holdout_bound(*, mistakes: Numbers, n: Numbers, delta: Numbers = 0.05) -> Array:
    """The error rate's upper limit after `mistakes` errors on n fresh examples (Clopper–Pearson).

    It is the p at which P(Binomial(n, p) ≤ mistakes) = δ, rounded up. See Lemma 3.1 in Geifman
    and El-Yaniv, "Selective Classification for Deep Neural Networks" (2017). Arrays
    broadcast. It has derivatives in `delta`, and none in the counts.

    Examples:
        >>> print(f"{jb.holdout_bound(mistakes=5, n=100):.4f}")
        0.1023
        >>> jb.holdout_bound(mistakes=[0, 5, 9], n=[[100], [1000]]).shape
        (2, 3)
    """
    _require_broadcast(mistakes=mistakes, n=n, delta=delta)
    return safe.nan_unless(~jnp.isnan(delta), clopper_pearson(mistakes, n, -jnp.log(delta)))


@scalar_bound(
    # The mean of equal losses can round to just above them.
    lambda mean_loss, ceiling: mean_loss <= ceiling * (1 + 1e-5),
    "mean_loss must be at most ceiling, got {:g} and {:g}. Clip each loss first.",
    ceiling=check(checks.constant, checks.POSITIVE),
)
def holdout_loss_bound(
    *, mean_loss: Numbers, n: Numbers, ceiling: Numbers = 1.0, delta: Numbers = 0.05
) -> Array:
    """The same for any loss in [0, ceiling]: ceiling·kl⁻¹(mean_loss/ceiling, ln(1/δ)/n).

    This is Chernoff's bound, Theorem 2 in Wu et al., "Recursive PAC-Bayes" (2024).

    Examples:
        >>> print(f"{jb.holdout_loss_bound(mean_loss=0.5, n=100, ceiling=10.0):.3f}")
        1.215
    """
    # A subnormal mean is read as 0.
    share = jnp.minimum((mean_loss + tiny(mean_loss)) / ceiling, 1)
    bound = ceiling * upper_mean(share, -jnp.log(delta) / n)
    return jnp.maximum(bound, tiny(bound))


@scalar_bound(
    most=1,
    q=lambda name, q: checks.within(name, checks.floats(name, q), checks.PROBABILITY),
    budget=lambda name, x: checks.within(name, checks.floats(name, x), checks.UPPER_BOUND),
)
def kl_inverse(q: Numbers, budget: Numbers) -> Array:
    """The largest p with kl(q‖p) ≤ budget, rounded up. Arrays broadcast.

    kl(q‖p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p)). Derivatives of any order are implicit.

    Examples:
        >>> print(f"{jb.kl_inverse(0.1, 0.05):.4f}", jb.kl_inverse(0.1, 3e6))
        0.2201 1.0
    """
    _require_broadcast(q=q, budget=budget)
    return upper_mean(q, budget)


def _require_broadcast(**arrays: Any) -> None:
    shapes = [array.shape for array in arrays.values()]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{', '.join(arrays)} must broadcast to one shape, got {shapes}. For every "
            "combination, give each an axis of its own, as in a[:, None]."
        ) from None
