import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import networks
from jaxbounds._networks import prior
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._verified.outward import round_up
from tests.networks import oracles

SHAPE = (1000, 1000)
BANDS = np.arange(1000)[:, None] // 400 * 7 - 3
# The shift's size, the deviation, and the spread of its logarithm.
POSTERIORS = {
    "trained": (0.05, 0.03, 0.5),
    "next to the prior": (1e-4, 0.03, 1e-3),
    "the prior": (0.0, oracles.SCALES[60], 0.0),
    "equal terms": (None, 0.03, 0.0),
    "noise lost in the sum": (0.05, 1e-12, 0.1),
    "below the grid": (0.0, 1e-6, 0.1),
    "above the grid": (30.0, 20.0, 0.1),
}


def million(shift, deviation, spread):
    rng = np.random.default_rng(0)
    centre, direction, widths, noise = rng.standard_normal((4, *SHAPE), np.float32)
    centre, mean = (0 * centre, np.full_like(centre, 0.1)) if shift is None else (centre, None)
    mean = centre + np.float32(shift) * direction if mean is None else mean
    log_deviation = (np.log(deviation) + spread * widths).astype(np.float32)
    return networks.Posterior(mean, log_deviation), centre, noise


@wide
def in_float64(pairs, noise):
    pairs, noise = widened((pairs, noise))
    both = prior.grid_kl(pairs), prior.grid_log_ratio(pairs, [noise])
    return [round_up(divergence, np.float32) for divergence in both]


@jax.jit
def of_a_certificate(Q, P, noise):
    pairs = prior.on_grid(Q, P)
    return in_float64(pairs, noise), pairs[0].deviation


@pytest.mark.parametrize("name", POSTERIORS)
def test_soundness_of_divergences_at_a_million_weights(name):
    Q, centre, noise = million(*POSTERIORS[name])
    ours, deviation = of_a_certificate(Q, prior.checked_prior(centre, BANDS, Q), noise)
    numbers = Q.mean, np.log(np.asarray(deviation, float)), centre, BANDS
    ratio, price = oracles.log_ratio(noise, *numbers)
    exact = oracles.kl(*numbers, on_grid=True), max(ratio, 0) + price
    for value, truth in zip(ours, exact, strict=True):
        assert truth <= float(value) <= truth * (1 + 3e-7)
    penalty = networks.kl(Q, centre, groups=BANDS)
    assert penalty.dtype == np.float32
    assert penalty == pytest.approx(oracles.kl(*numbers), rel=1e-4, abs=0.01)


def test_the_penalty_keeps_its_digits_for_a_leaf_of_short_axes():
    """XLA's own sum takes 32 entries of every axis, and adds that whole block one by one."""
    has_ynnpack = jax.__version_info__ >= (0, 10, 2)
    options = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    own_sums = jax.jit(networks.kl, compiler_options=options if has_ynnpack else None)
    centre = np.zeros((24, 24, 24, 24), np.float32)
    Q = networks.Posterior(centre + np.float32(0.3), centre + np.float32(np.log(1e-6)))
    truth = oracles.kl(Q.mean, Q.log_deviation, centre)
    assert own_sums(Q, centre) == pytest.approx(truth, rel=2e-5)


def test_groups_given_weight_by_weight_are_as_accurate_and_share_no_crowded_bin():
    Q, centre, _ = million(*POSTERIORS["equal terms"])
    groups = np.arange(10**6).reshape(SHAPE) > 5
    truth = oracles.kl(Q.mean, Q.log_deviation, centre, groups)
    assert networks.kl(Q, centre, groups=groups) == pytest.approx(truth, rel=2e-5)
    program = jax.make_jaxpr(jax.grad(lambda Q: networks.kl(Q, centre, groups=groups)))(Q)
    bins = re.findall(r"f32\[(\d+)\] = scatter-add", str(program))
    assert min(map(int, bins)) > 10_000


def test_the_divergences_are_for_the_deviation_that_an_inexact_exponential_gives(monkeypatch):
    Q, centre, noise = jax.tree.map(lambda leaf: leaf[:100], million(*POSTERIORS["trained"]))
    exp, low = jnp.exp, 1 - 2e-4
    with monkeypatch.context() as as_on_a_tpu:
        as_on_a_tpu.setattr(jnp, "exp", lambda x: exp(x) * low)
        pairs = jax.jit(lambda Q: prior.on_grid(Q, prior.checked_prior(centre, None, Q)))(Q)
    truth = oracles.kl(Q.mean, Q.log_deviation.astype(float) + np.log(low), centre, on_grid=True)
    assert in_float64(pairs, noise)[0] == pytest.approx(truth, rel=1e-6)


def test_each_leaf_pays_for_its_own_groups():
    rng = np.random.default_rng(0)
    centre = {"w": rng.normal(size=(4, 3)), "b": 0.5, "empty": np.zeros((0, 2)), "absent": None}
    Q = networks.posterior({**centre, "w": centre["w"] + rng.normal(size=(4, 3)), "b": 2.0}, 0.1)
    groups = {"w": [0, 5, 0], "b": 0, "empty": 0, "absent": None}
    truth = sum(oracles.kl(Q.mean[k], Q.log_deviation[k], centre[k], groups[k]) for k in "wb")
    assert networks.kl(Q, centre, groups=groups) == pytest.approx(truth, rel=5e-5)


def test_second_derivatives_follow_the_scale(x64):
    point, direction = np.random.default_rng(0).normal(size=(2, 2, 5))
    slope = jax.jit(jax.grad(lambda x: networks.kl(networks.Posterior(*x), np.zeros(5))))
    change = (slope(point + 1e-6 * direction) - slope(point - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(jax.jvp(slope, (point,), (direction,))[1], change, atol=1e-7)


def test_samples_are_independent_normals_in_the_models_types():
    tied = np.ones(20_001, np.float32)
    Q = networks.posterior({"a": tied, "b": tied, "c": tied.astype(jnp.bfloat16)}, 0.5)
    assert {leaf.dtype for leaf in jax.tree.leaves(Q)} == {np.dtype(np.float32)}
    drawn, other = (Q.sample(jax.random.key(seed)) for seed in (0, 1))
    assert [leaf.dtype for leaf in drawn.values()] == [np.float32, np.float32, jnp.bfloat16]
    noise = 2 * (np.array([*drawn.values(), *other.values()], float) - 1)
    assert all(stats.kstest(row, "norm").pvalue > 1e-3 for row in noise)
    halves = noise[:, 1:].reshape(12, -1)
    assert abs(np.corrcoef(halves) - np.eye(12)).max() < 0.04
    np.testing.assert_array_equal(Q.sample(jax.random.PRNGKey(0))["a"], drawn["a"])


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg", "philox2x32", "philox4x32", "threefry4x32"])
def test_every_kind_of_key_draws(impl):
    try:
        keys = [jax.random.key(seed, impl=impl) for seed in (1, 2)]
    except ValueError:
        pytest.skip("this version of JAX lacks the generator")
    first, second = (GOOD.sample(key)["w"] for key in keys)
    assert (first != second).all()


W = np.zeros((4, 3), np.float32)
GOOD = networks.Posterior({"w": W}, {"w": W})


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: networks.posterior({"steps": np.arange(3)}), TypeError, r"\['steps'\].*floats"),
        (lambda: networks.posterior([W, jax.nn.relu]), TypeError, "eqx.partition"),
        (lambda: networks.posterior([jax.random.key(0)]), TypeError, "floats, got key"),
        (lambda: networks.posterior({}), ValueError, "no weights"),
        (lambda: networks.posterior(W, 0.0), ValueError, "deviation"),
        (lambda: networks.posterior([W + np.inf]), ValueError, r"params\[0\] must be finite"),
        (lambda: GOOD.sample(0), TypeError, "key"),
        (lambda: networks.kl({"w": W}, {"w": W}), TypeError, "must be a Posterior"),
        (lambda: networks.kl(GOOD, [W]), ValueError, "prior_mean.*structure"),
        (lambda: networks.kl(GOOD, {"w": W[:1]}), ValueError, r"prior_mean\['w'\].*shape"),
        (
            lambda: networks.kl(dataclasses.replace(GOOD, log_deviation={"w": 0.0}), {"w": W}),
            ValueError,
            "log_deviation.*shape",
        ),
        (lambda: networks.kl(GOOD, {"w": W}, groups=[0]), ValueError, "groups.*structure"),
        (lambda: networks.kl(GOOD, {"w": W}, groups={"w": W}), TypeError, "integers"),
        (lambda: networks.kl(GOOD, {"w": W}, groups={"w": [0] * 4}), ValueError, "broadcast"),
        (
            lambda: jax.jit(lambda g: networks.kl(GOOD, {"w": W}, groups=g))({"w": 0}),
            TypeError,
            "concrete",
        ),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
