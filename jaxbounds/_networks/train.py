"""From an initialized model to a trained, certified one."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._networks.certify import DRAWS, CertifiedNetwork, certify, checked_task
from jaxbounds._networks.mixing import rows_stay_apart
from jaxbounds._networks.model import Apply, are_mistakes, scores_of, traced
from jaxbounds._networks.penalties import bounded_cross_entropy
from jaxbounds._networks.posterior import TRAINING, Params, Posterior, posterior, require_unchanged
from jaxbounds._networks.prior import Prior, checked_prior, least_kl
from jaxbounds._networks.rows import Rows, rows_at
from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.optimizers import Optimizer, checked_optimizer, started, updated
from jaxbounds._numerics.progress import progress
from jaxbounds._numerics.retrace import run_snapshot
from jaxbounds._risk import inputs

# By default: this many epochs, but a number of steps between these two.
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 160, 4_000, 40_000
_MEAN_RATE, _DEVIATION_RATE, _SHARE_OF_DEVIATION = 0.03, 0.03, 0.3
# Over this share of the steps, the loss turns from nearly the cross-entropy to a bounded one.
_WARM_UP, _FIRST_POWER, _LAST_POWER = 0.3, 0.1, 0.7
# Catoni's constant during the warm-up, and those that are tried afterwards.
_FIRST_CATONI, _CATONI = 1.0, np.geomspace(0.05, 5, 256, dtype=np.float32)
# Short epochs go to the device together, up to this many steps.
_STEPS_AT_ONCE = 256


class _State(NamedTuple):
    Q: Posterior
    moments: Any
    catoni: Array


class _Task(NamedTuple):
    X: Rows
    y: Array
    prior: Prior
    delta: Array
    steps: Any


class _Step(NamedTuple):
    number: Any
    rows: Any
    seed: Any


def train(
    key: Array,
    X: Rows,
    y: Numbers,
    apply: Apply,
    params: Params,
    *,
    groups: Any = None,
    epochs: int | None = None,
    batch_size: int = 250,
    optimizer: Optimizer | None = None,
    delta: Numbers = 0.05,
) -> CertifiedNetwork:
    """Trains a posterior by minimizing its own bound, and certifies a network drawn from it.

    Every row both trains and counts. It runs on the host, outside `jit`, and shows a progress bar
    on a terminal.

    Args:
        key: For the batches, the noise and the certified draw.
        X: As in `certify`, best of a size near 1. Scale it by constants that were not fitted to
            these rows.
        y: n labels, integers from 0.
        apply: As in `certify`.
        params: The initial weights, which are also the prior's mean. They must not have seen
            the rows. Weights that were trained on other rows give a far smaller certificate.
        groups: As in `kl`.
        epochs: By default 160, or as many as make 4,000 to 40,000 steps.
        batch_size: The most rows in a step. Lower it if a step does not fit in memory.
        optimizer: For the whole `Posterior`. By default Adam with a cosine decay, from a rate
            of 0.03. A mean's rate is at most 0.3 of its deviation.
        delta: The probability that the bound fails. Split it if you keep the best of several runs.
    """
    if checks.is_traced((key, X, y, params, delta)):
        raise TypeError("train runs on the host, so call it outside jit, vmap and grad.")
    key, optimizer = checks.random_key(key), checked_optimizer(optimizer)
    require_unchanged("params", params)
    Q = posterior(params)
    X, y, model = checked_task(X, y, apply, Q)
    batches = math.ceil(len(y) / checks.static_count("batch_size", batch_size))
    if epochs is None:
        epochs = math.ceil(np.clip(_EPOCHS * batches, _FEWEST_STEPS, _MOST_STEPS) / batches)
    epochs = checks.static_count("epochs", epochs)
    prior, steps = checked_prior(params, groups, Q), np.int32(epochs * batches)
    task = jax.device_put(_Task(X, y, prior, inputs.failure_probability(delta), steps))
    # `certify` judges the trained weights. This spares a model that it will refuse the training.
    rows_stay_apart(model, jax.tree.map(jnp.asarray, params), task.X)

    def start(Q: Posterior) -> _State:
        return _State(Q, started(optimizer or _default_optimizer(1), Q), jnp.float32(_FIRST_CATONI))

    # A shuffle on the device would be a sort, which is slow on a CPU.
    random = np.random.default_rng([TRAINING, *np.asarray(jax.random.key_data(key))])
    at_once = max(k for k in range(1, math.ceil(_STEPS_AT_ONCE / batches) + 1) if epochs % k == 0)

    def schedule(first_epoch: int) -> _Step:
        numbers = first_epoch * batches + np.arange(at_once * batches, dtype=np.int32)
        orders = [random.permutation(len(y))[: len(y) - len(y) % batches] for _ in range(at_once)]
        rows = np.array(orders, np.int32).reshape(at_once, batches, -1)
        seeds = random.integers(2**32, size=(at_once, batches, 2), dtype=np.uint32)
        return _Step(numbers.reshape(at_once, batches), rows, seeds)

    def some_epochs(state: _State, task: _Task, steps: _Step) -> tuple[_State, Array]:
        return lax.scan(functools.partial(_epoch, apply, optimizer, task), state, steps)

    state = run_snapshot(True, traced(start, Q)[0], Q)
    program, _ = traced(some_epochs, state, task, schedule(0))
    with progress("train", total=epochs, unit=" epochs") as bar:
        for epoch in range(0, epochs, at_once):
            state, estimates = run_snapshot(False, program, state, task, schedule(epoch))
            estimates = np.asarray(estimates)
            if np.isnan(estimates).any():
                raise ValueError(
                    f"Training reached NaN in epoch {epoch + np.isnan(estimates).argmax() + 1}. "
                    "Scale X to a size near 1, lower the optimizer's rate, or look for a root or "
                    "a logarithm of a weight in apply."
                )
            bar.set_postfix_str(f"bound about {min(estimates[-1], 1):.3f}", refresh=False)
            bar.update(at_once)
    return certify(key, task.X, y, apply, state.Q, params, groups=groups, delta=delta)


def _default_optimizer(steps: Array | int) -> Optimizer:
    def mean_step(direction: Array, log_deviation: Array) -> Array:
        # The deviation says how far a weight can move without harm, whatever the model's scale.
        return -jnp.minimum(_SHARE_OF_DEVIATION * jnp.exp(log_deviation), _MEAN_RATE) * direction

    def scaled(updates: Any, Q: Any) -> Any:
        mean = jax.tree.map(mean_step, updates.mean, Q.log_deviation)
        log_deviation = optax.tree.scale(-_DEVIATION_RATE, updates.log_deviation)
        return dataclasses.replace(updates, mean=mean, log_deviation=log_deviation)

    decay = optax.cosine_decay_schedule(1.0, 1)
    return optax.chain(
        optax.scale_by_adam(),
        optax.stateless(scaled),
        optax.scale_by_schedule(lambda step: decay(step / steps)),
    )


def _epoch(
    apply: Apply, optimizer: Optimizer | None, task: _Task, state: _State, schedule: _Step
) -> tuple[_State, Array]:
    """The next state, and an estimate of the bound. The objective is Catoni's, C·loss + KL/n."""
    X, y, prior, delta, steps = task
    n = len(y)
    optimizer = optimizer or _default_optimizer(steps)

    def objective(Q: Posterior, step: _Step) -> tuple[Array, Array]:
        warmth = jnp.minimum(step.number / (_WARM_UP * steps), 1).astype(np.float32)
        power = _FIRST_POWER + warmth * (_LAST_POWER - _FIRST_POWER)
        params = Q.sample(jax.random.wrap_key_data(step.seed, impl="threefry2x32"))
        scores, labels = scores_of(apply, params, rows_at(X, step.rows)), y[step.rows]
        # At the last power, this loss is at most 1.
        loss = _LAST_POWER * bounded_cross_entropy(scores, labels, power).mean()
        weight = _FIRST_CATONI + warmth * (state.catoni - _FIRST_CATONI)
        return weight * loss + least_kl(Q, prior) / n, are_mistakes(scores, labels).mean()

    def descend(state: _State, step: _Step) -> tuple[_State, Array]:
        (value, error), gradient = jax.value_and_grad(objective, has_aux=True)(state.Q, step)
        Q, moments = updated(
            optimizer, lambda Q: objective(Q, step)[0], state.Q, value, gradient, state.moments
        )
        return state._replace(Q=Q, moments=moments), error

    state, errors = lax.scan(descend, state, schedule)
    log_inv_delta = math.log(2 * math.sqrt(n) * DRAWS) - jnp.log(delta)
    budget = (least_kl(state.Q, prior) + log_inv_delta) / n
    # The least of Catoni's bounds is the kl bound.
    bounds = jnp.expm1(-_CATONI * errors.mean() - budget) / np.expm1(-_CATONI)
    return state._replace(catoni=jnp.asarray(_CATONI)[bounds.argmin()]), bounds.min()
