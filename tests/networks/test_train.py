"""`train` on a plain function, and on each framework's models."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

from jaxbounds import networks

KEY = jax.random.key(0)


def stripes(n, seed=0):
    """Noisy 4 × 4 images whose class is the direction of their stripes, whatever their sign."""
    rng = np.random.default_rng(seed)
    y, pattern = rng.integers(2, size=n), np.tile([1.0, -1.0], (4, 2))
    images = np.stack([pattern, pattern.T])[y] * rng.choice([-1, 1], (n, 1, 1))
    return (images + rng.normal(size=images.shape)).astype(np.float32), y


X, Y = stripes(1501)
FRESH = stripes(5000, seed=1)


def plain():
    rng = np.random.default_rng(0)
    return two_layers, [rng.standard_normal(shape, np.float32) / 4 for shape in ((16, 8), (8, 2))]


def two_layers(params, rows):
    return jax.nn.relu(rows.reshape(len(rows), -1) @ params[0]) @ params[1]


def linen():
    """A convolution in bfloat16."""
    options = {"use_bias": False, "dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16}
    layers = [nn.Conv(4, (2, 2), padding="VALID", **options), nn.relu, lambda h: h.mean((1, 2))]
    model = nn.Sequential([*layers, nn.Dense(2, **options)])
    params = jax.jit(model.init)(KEY, X[:1, ..., None])["params"]
    return lambda params, rows: model.apply({"params": params}, rows[..., None]), params


def flax_nnx():
    """It reads JAX's private names, so it can lag behind the newest JAX."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def from_nnx(*middle):
    nnx = flax_nnx()
    rngs = nnx.Rngs(0)
    first, last = (nnx.Linear(*shape, use_bias=False, rngs=rngs) for shape in ((16, 8), (8, 2)))
    model = nnx.Sequential(first, *(layer(rngs) for layer in middle), nnx.relu, last)
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    def apply(params, rows):
        return nnx.merge(graph, params, rest, copy=True)(rows.reshape(len(rows), -1))

    return apply, params


def equinox():
    model = eqx.nn.MLP(16, 2, 8, 1, use_bias=False, use_final_bias=False, key=KEY)
    params, rest = eqx.partition(model, eqx.is_inexact_array)
    return lambda p, rows: jax.vmap(eqx.combine(p, rest))(rows.reshape(len(rows), -1)), params


def error(apply, params, X, y):
    scores = np.asarray(jax.jit(apply)(params, X), float)
    return np.mean(scores[np.arange(len(y)), y] <= scores[np.arange(len(y)), 1 - y])


@pytest.mark.parametrize(
    "model", [plain, linen, from_nnx, pytest.param(equinox, marks=pytest.mark.slow)]
)
def test_trains_and_certifies(model):
    apply, params = model()
    epochs = None if model is plain else 60
    optimizer = optax.adamw(0.03) if model is equinox else None
    network = networks.train(KEY, X, Y, apply, params, epochs=epochs, optimizer=optimizer)
    assert jax.tree.structure(network.params) == jax.tree.structure(params)
    assert optax.tree.dtype(network.params) == optax.tree.dtype(params)
    assert network.certificate.empirical == pytest.approx(error(apply, network.params, X, Y))
    assert error(apply, network.params, *FRESH) < network.certificate.risk < 0.2
    again = networks.certify(KEY, X, Y, apply, network.posterior, params)
    assert again.certificate.risk == network.certificate.risk


def test_random_labels_get_no_certificate_below_chance():
    coins = np.random.default_rng(5).integers(2, size=len(X))
    assert networks.train(KEY, X, coins, *plain(), epochs=50).certificate.risk > 0.5


def test_the_key_decides_the_run():
    first, same, other = (
        networks.train(key, X, Y, *plain(), epochs=1).posterior.mean[0]
        for key in (KEY, KEY, jax.random.key(1))
    )
    assert (first == same).all() and (first != other).any()


def test_training_reads_frozen_weights_at_each_call_and_takes_pytrees_of_rows():
    def apply(params, rows):
        return two_layers(params, rows["image"] * frozen)

    frozen, params = np.ones((4, 4)), plain()[1]
    assert networks.train(KEY, {"image": X}, Y, apply, params, epochs=30).certificate.risk < 0.3
    frozen[:] = 0
    network = networks.train(KEY, {"image": X}, Y, apply, params, epochs=30)
    assert network.certificate.risk == 1
    np.testing.assert_allclose(network.posterior.mean[0], params[0])


@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param(optax.MultiSteps(optax.adam(0.1), 2), marks=pytest.mark.slow),
        optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau(patience=100)),
        pytest.param(optax.lbfgs(), marks=pytest.mark.slow),
    ],
    ids=["no GradientTransformation", "asks for the value", "asks for the objective"],
)
def test_takes_any_optimizer(optimizer):
    rows, start = X[:200, 0], np.zeros((4, 2), np.float32)
    options = {"epochs": 5, "batch_size": 50, "optimizer": optimizer}
    network = networks.train(KEY, rows, rows[:, 0] > 0, lambda W, x: x @ W, start, **options)
    assert network.certificate.empirical < 0.2


@pytest.mark.slow
def test_batch_size_sets_the_number_of_steps():
    def move(updates, state, params):
        return optax.tree.full_like(updates, 2**-6), state

    counter = optax.GradientTransformation(optax.init_empty_state, move)
    options = {"epochs": 2, "batch_size": 64, "optimizer": counter}
    network = networks.train(
        KEY, X[:200, 0], Y[:200], lambda W, x: x @ W, np.zeros((4, 2)), **options
    )
    assert (network.posterior.mean == 2 * 4 * 2**-6).all()


def test_weights_that_followed_an_nnx_module_are_no_prior():
    nnx = flax_nnx()
    model = nnx.Linear(4, 2, rngs=nnx.Rngs(0))
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    task = X[:, 0], Y, lambda params, rows: nnx.merge(graph, params, rest)(rows)
    Q = jax.tree.map(lambda leaf: leaf + 1, networks.posterior(params))
    nnx.update(model, Q.mean)
    with pytest.raises(ValueError, match="prior_mean was changed in place"):
        networks.certify(KEY, *task, Q, params)
    with pytest.raises(ValueError, match="params was changed in place"):
        networks.train(KEY, *task, params)


def test_training_that_reaches_nan_is_named():
    def rooted(params, rows):
        return two_layers([weights**0.5 for weights in params], rows)

    with pytest.raises(ValueError, match="NaN in epoch"):
        networks.train(KEY, X, Y, rooted, plain()[1])


def wants(layer):
    model = nn.Sequential([layer, nn.Dense(2)])
    shapes = jax.eval_shape(model.init, KEY, X[:, 0])["params"]
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), shapes)
    return lambda params, rows: model.apply({"params": params}, rows[:, 0]), params


@pytest.mark.parametrize(
    "model",
    [
        lambda: wants(nn.BatchNorm(use_running_average=False)),
        lambda: wants(nn.Dropout(0.5, deterministic=False)),
        lambda: from_nnx(lambda rngs: flax_nnx().BatchNorm(8, rngs=rngs)),
        lambda: from_nnx(lambda rngs: flax_nnx().Dropout(0.2, rngs=rngs)),
        lambda: (lambda w, rows: eqx.nn.Dropout()(rows[:, 0] * w), np.ones(4)),
    ],
)
def test_a_model_in_training_mode_is_named(model):
    with pytest.raises(ValueError, match="no key and no batch statistics"):
        networks.train(KEY, X, Y, *model())


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="epochs"):
        networks.train(KEY, X, Y, *plain(), epochs=0)
    with pytest.raises(ValueError, match="batch_size"):
        networks.train(KEY, X, Y, *plain(), batch_size=0)
    with pytest.raises(TypeError, match="optimizer"):
        networks.train(KEY, X, Y, *plain(), optimizer=optax.adam)
    with pytest.raises(ValueError, match="different indexes"):
        networks.train(KEY, {"x": pd.DataFrame(X[:, 0])}, pd.Series(Y)[::-1], *plain())
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda key: networks.train(key, X, Y, *plain()))(KEY)
