"""PAC-Bayes certificates for one drawn network, and for the posterior."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._networks import rows
from jaxbounds._networks.copies import refuse_copies
from jaxbounds._networks.mixing import rows_stay_apart
from jaxbounds._networks.model import (
    Apply,
    Model,
    are_mistakes,
    called,
    checked_model,
    scores_of,
    traced,
)
from jaxbounds._networks.posterior import (
    CERTIFYING,
    Params,
    Posterior,
    checked_posterior,
    network_at,
    noise_like,
    private_key,
    require_unchanged,
)
from jaxbounds._networks.prior import Pair, Prior, checked_prior, grid_kl, grid_log_ratio, on_grid
from jaxbounds._networks.rows import Rows, rows_at
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.bits import packed_on_host
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled, entries
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.retrace import in_shard_map
from jaxbounds._numerics.sealing import varying_alike
from jaxbounds._numerics.trees import chosen
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import RANDOM_ROWS, Certificate, rounded
from jaxbounds._risk.inverses import upper_mean
from jaxbounds._risk.pac_bayes import pac_bayes_parts

DRAWS = 16
# Of δ, for the Monte Carlo estimate of a posterior's error on the sample.
_ESTIMATE_SHARE = 0.1

_ASSUMPTIONS = (
    RANDOM_ROWS,
    "no row is a copy of another, augmented or not",
    "the prior's mean, the groups and all that `apply` holds were chosen without these rows",
    "the features were not fitted to these rows, by a scaler or otherwise",
    "the key is random, and no earlier certificate from it guided the posterior or this call",
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class CertifiedNetwork:
    """A network with its certificate. It is a pytree.

    Attributes:
        params: The drawn network that is certified, in the model's types. The certificate says
            nothing about the posterior's mean. None if it is about the posterior.
        posterior: What it was drawn from.
        certificate: The bound on its error rate.
    """

    params: Params | None
    posterior: Posterior
    certificate: Certificate

    def __repr__(self) -> str:
        return f"CertifiedNetwork\n{self.certificate!r}"


def certify(
    key: Array,
    X: Rows,
    y: Numbers,
    apply: Apply,
    posterior: Posterior,
    prior_mean: Params,
    *,
    groups: Any = None,
    randomized: bool = False,
    draws: int = DRAWS,
    delta: Numbers = 0.05,
) -> CertifiedNetwork:
    """Draws a network from a posterior that was trained on (X, y), and bounds its error rate.

    For a draw w with error q on the rows, the risk is kl⁻¹(q, (K + ln(2√n·draws/δ))/n), where K
    is max(0, ln posterior(w)/prior(w)) plus ln 128 for each group. The best draw is returned.
    A tie or a NaN among a row's scores is a mistake. Mistakes are counted, so the risk's slope is
    that of K alone: train on `bounded_cross_entropy` and `kl`.

    Args:
        key: δ covers the draws too, so do not try several. It may be one that training used.
        X: An array of n rows, of any shape and type, or a pytree of such arrays.
        y: n labels, integers from 0.
        apply: A pure function `apply(params, rows)` that gives scores of shape (rows, classes).
            It is refused if rows influence each other. Predict with `jax.jit(apply)`: outside
            `jit`, bfloat16 and float16 are rounded more often.
        posterior: From `posterior`. It may depend on the rows in any way.
        prior_mean: Like the params, and chosen without the rows: usually the initial weights.
        groups: As in `kl`, and chosen without the rows.
        randomized: True certifies the classifier that draws a new network for each prediction.
        draws: How many passes over the rows to make. Each tries one network, or if `randomized`
            a new one for every row. That is far slower, and 3 passes suffice for large n.
        delta: The probability that the bound fails.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 500), np.array([1, 0] * 500)
        >>> Q = jb.networks.posterior(np.array([[-1.0, 1.0]]), deviation=0.3)
        >>> key, apply = jax.random.key(0), lambda W, rows: rows @ W
        >>> network = jb.networks.certify(key, X, y, apply, Q, np.zeros((1, 2)))
        >>> print(network.params.shape, network.certificate.risk < 0.02)
        (1, 2) True
    """
    key, draws = checks.random_key(key), checks.static_count("draws", draws)
    Q, delta = checked_posterior(posterior), inputs.failure_probability(delta)
    require_unchanged("prior_mean", prior_mean)
    prior = checked_prior(prior_mean, groups, Q)
    X, y, model = checked_task(X, y, apply, Q)
    row_bytes = model.row_bytes
    if randomized:
        row_bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(Q.mean))

    def run(at_once: int) -> tuple[Params | None, Certificate]:
        settings = bool(randomized), draws, at_once
        arguments = key, X, y, Q, prior, packed_on_host(delta)
        if in_shard_map():
            return called(functools.partial(_draw_and_count, *settings, apply), *arguments)
        return _certified(*settings, model.of_one_row, *arguments)

    params, certificate = rows.within_memory(run, len(y), row_bytes)
    apart = rows_stay_apart(model, Q.sample(key) if randomized else params, X)
    if checks.is_traced(apart):
        certificate = _nan_unless(apart, certificate)
    return CertifiedNetwork(params, posterior, certificate)


_nan_unless = compiled(safe.nan_unless)


def checked_task(X: Rows, y: Numbers, apply: Apply, Q: Posterior) -> tuple[Rows, Array, Model]:
    X = rows.checked_rows(X, y)
    model = checked_model(apply, traced(network_at, Q, Q.mean)[1], X, axes=2)
    y = rows.checked_labels(y, rows.row_count(X), model.shape[0], "X")
    refuse_copies(X, y)
    return X, y, model


def _draw_and_count(
    randomized: bool,
    draws: int,
    at_once: int,
    apply: Apply,
    key: Array,
    X: Rows,
    y: Array,
    Q: Posterior,
    prior: Prior,
    delta: Array,
) -> tuple[Params | None, Certificate]:
    keys = jax.random.split(private_key(key, CERTIFYING), draws)
    X = lax.stop_gradient(X)
    valid = (y >= 0).all() & safe.all_finite(X, Q, prior.means)
    theorem = functools.partial(_theorem, len(y), draws, on_grid(Q, prior), delta, valid)

    def mistakes(scores_at: Any) -> Array:
        """Their number, in integers, from a function of row numbers."""
        wrong = rows.map_numbers(lambda i: are_mistakes(scores_at(i), y[i]), len(y), at_once)
        return wrong.sum(dtype=np.int32)

    def with_a_network_for_each_row(key: Array) -> Array:
        def scores(number: Array) -> Array:
            # Rows that shared a draw would count once.
            noise = noise_like(jax.random.fold_in(key, number), Q.mean)
            params = lax.stop_gradient(network_at(Q, noise))
            return scores_of(apply, params, rows_at(X, number[None]))[0]

        return mistakes(jax.vmap(scores))

    @jax.jit
    def of_one_draw(key: Array) -> tuple[Params, Certificate]:
        noise = noise_like(key, Q.mean)
        # One copy is both counted and returned. XLA could otherwise round two of them unlike.
        params = lax.optimization_barrier(network_at(Q, noise))
        count = mistakes(lambda i: scores_of(apply, lax.stop_gradient(params), rows_at(X, i)))
        return params, theorem(count, jax.tree.leaves(noise))

    def keep_better(best: tuple, key: Array) -> tuple[tuple, None]:
        drawn = of_one_draw(key)
        return chosen(drawn[1].risk >= best[1].risk, best, drawn), None

    if randomized:
        return None, theorem(lax.map(with_a_network_for_each_row, keys), None)
    none_yet = optax.tree.full_like(of_one_draw.eval_shape(keys[0]), jnp.inf)
    if in_shard_map():
        none_yet, _ = varying_alike((none_yet, of_one_draw(keys[0])))
    return lax.scan(keep_better, none_yet, keys)[0]


def _work(randomized: bool, draws: int, *arguments: Any) -> int:
    *_, X, y, Q, _, _ = arguments
    return draws * (entries(X) + entries(Q.mean) * (len(y) if randomized else 1))


_certified = compiled(_draw_and_count, static_argnums=(0, 1, 2), size=_work)


@functools.partial(wide, static_argnums=(0, 1))
def _theorem(
    n: int, draws: int, pairs: list[Pair], delta: Array, valid: Array, mistakes: Array, noise: Any
) -> Certificate:
    """For the network that `noise` draws, or without it for the posterior."""
    dtype = result_type(pairs)
    pairs, noise, delta = widened((pairs, noise, delta))
    observed = mistakes.astype(np.float64).mean() / n
    if noise is None:
        method, divergence = "PAC-Bayes", grid_kl(pairs)
        # Hoeffding's inequality in its kl form, for independent trials of unequal means.
        error = upper_mean(observed, -jnp.log(_ESTIMATE_SHARE * delta) / (n * draws))
        log_inv_delta = -jnp.log((1 - _ESTIMATE_SHARE) * delta)
    else:
        method = f"PAC-Bayes for one drawn network, the best of {draws}"
        error, divergence = observed, grid_log_ratio(pairs, noise)
        log_inv_delta = math.log(draws) - jnp.log(delta)
    parts = pac_bayes_parts(error, divergence, jnp.float64(n), log_inv_delta)
    parts = parts._replace(empirical=observed, confidence=parts.confidence + (error - observed))
    exact = Certificate(*parts, delta, method, noise is None, _ASSUMPTIONS)
    return rounded(exact, dtype, valid, most=1)
