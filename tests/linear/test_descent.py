import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbounds as jb
from tests.contract.case import normal

X, U = normal(0, 40, 3), normal(1, 2, 3) * 3


def reciprocals(gamma, weights):
    """Least on the simplex at γ ∝ √weights."""
    return (weights / gamma).sum()


def optimizers():
    """Each optimizer that optax makes from a learning rate alone, and the wrappers."""
    for module in (optax, optax.contrib):
        for name, make in inspect.getmembers(module, inspect.isfunction):
            if name == "optimistic_adam":  # Deprecated.
                continue
            parameters = inspect.signature(make).parameters.values()
            required = [p.name for p in parameters if p.default is p.empty]
            if "learning_rate" in [p.name for p in parameters] and required in (
                [],
                ["learning_rate"],
            ):
                yield name, make(learning_rate=0.1, **({"key": 0} if name == "noisy_sgd" else {}))
    adam = optax.adam(0.1)
    yield "polyak_sgd", optax.polyak_sgd()
    yield "MultiSteps", optax.MultiSteps(adam, 2)
    yield "reduce_on_plateau", optax.chain(adam, optax.contrib.reduce_on_plateau())


def test_every_optimizer_fits(subtests):
    def descent(optimizer):
        return jax.eval_shape(
            lambda gamma: jb.descend_gamma(reciprocals, gamma, args=(1.0,), optimizer=optimizer),
            np.ones(3, np.float32),
        )

    for name, optimizer in optimizers():
        with subtests.test(name):
            assert descent(optimizer).path.shape == (201, 3)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(optax.sgd(0.01), 3, 0.5),
        optax.contrib.dpsgd(0.01, 100.0, 0.0, 0),
        optax.contrib.sophia(optax.cosine_decay_schedule(0.05, 200), weight_decay=0),
        optax.contrib.sam(optax.sgd(0.01), optax.sgd(0.001)),
        optax.contrib.sam(optax.sgd(0.01), optax.sgd(0.001), opaque_mode=True),
    ],
    ids=["lookahead", "dpsgd", "sophia", "sam", "opaque sam"],
)
def test_optimizers_that_ask_for_more_than_a_gradient_find_gamma(optimizer):
    weights = np.array([1.0, 4.0, 25.0])
    descent = jb.descend_gamma(reciprocals, [2, 1, 1], args=(weights,), optimizer=optimizer)
    assert_allclose(descent.best, [1 / 8, 2 / 8, 5 / 8], atol=5e-3)


def test_a_descent_sees_what_changed_since_the_last_call():
    weights, setting = np.array([1.0, 9.0]), {"target": 9.0}

    def of_gamma(gamma):
        return reciprocals(gamma, weights)

    def of_class(F):
        return F.constants[0] + setting["target"] / F.constants[0]

    for first, radius in [(0.25, 3), (0.75, 2)]:
        assert_allclose(jb.descend_gamma(of_gamma, [1, 1]).best[0], first, atol=1e-3)
        assert_allclose(jb.descend_constants(of_class, jb.ball(1.0)).best.constants, radius, 1e-3)
        weights[:], setting["target"] = (9, 1), 4.0


def test_float64_arguments_keep_their_digits_and_may_take_a_traced_index():
    times = 1.7e9 + np.array([0.0, 1.0, 10.0])
    descent = jb.descend_gamma(
        lambda gamma, times: reciprocals(gamma, times[1:] - times[:-1]), [1, 1], args=(times,)
    )
    assert_allclose(descent.value, 16, rtol=1e-4)
    descent = jb.descend_gamma(lambda g, w: w[g.argmax()], [1, 2], args=(np.arange(2.0),), steps=1)
    assert descent.value == 1


@pytest.mark.parametrize("kind", [float, int, np.float64, np.array])
def test_single_numbers_keep_their_digits_also_beside_an_array_that_needs_jax(kind):
    def objective(gamma, late, early, table):
        return (late - early) * table[gamma.argmax()]

    args = kind(1.7e9 + 10), kind(1.7e9), np.arange(2.0)
    assert jb.descend_gamma(objective, [1, 2], args=args, steps=1).value == 10


@pytest.mark.parametrize("optimizer", [None, optax.sgd(0.01, momentum=0.5), optax.lbfgs()])
def test_any_optimizer_finds_gamma_and_stays_on_the_simplex(optimizer):
    weights = np.array([1.0, 4.0, 25.0])
    descent = jb.descend_gamma(reciprocals, [2, 1, 1], args=(weights,), optimizer=optimizer)
    assert_allclose(descent.best, [1 / 8, 2 / 8, 5 / 8], atol=1e-3)
    assert_allclose(descent.path[0], [0.5, 0.25, 0.25], rtol=1e-6)
    assert_allclose(descent.path.sum(1), 1, rtol=1e-6)
    assert (descent.path >= 0).all()
    assert_allclose(descent.values, (weights / descent.path).sum(1), rtol=1e-5)
    assert descent.value == descent.values.min()


def test_gamma_leaves_a_corner_and_steps_back_from_an_infinite_trace_bound():
    A = np.diag([9.0, -1.0, 9.0])
    F = jb.ball(1.0) & jb.quadratic(A)
    descent = jb.descend_gamma(
        lambda gamma: jb.trace_bound(X, F, gamma),
        [1, 0],
        optimizer=optax.adam(optax.linear_schedule(4.0, 0.0, 200), b1=0.5, b2=0.9),
    )
    firsts = np.linspace(0.501, 1, 2000)[:, None]
    traces = ((X**2).sum(0) / (firsts + (1 - firsts) * np.diag(A))).sum(1)
    assert_allclose(descent.value, np.sqrt(traces.min()) / 40, rtol=1e-4)
    assert np.isfinite(descent.values).all()
    assert (np.diff(descent.values[:40]) == 0).any()


def test_only_positive_constants_move_even_under_weight_decay():
    d = [2.0, 1.0, -1.0, np.inf]
    F = jb.ball(1.0) & jb.energy(U, 5.0) & jb.halfspaces(X[:4], d) & jb.poset(U, [[0, 1]])

    def objective(F):
        return (F.constants - jnp.array([3.0, -1.0, 4.0, 1.0])) ** 2 @ jnp.ones(4)

    descent = jb.descend_constants(objective, F, optimizer=optax.adamw(0.05), steps=400)
    assert_allclose(descent.best.constants[::2], [3, 4], rtol=1e-3)
    # The objective pulls the second to −1 and the last to 1.
    assert descent.best.constants[1] < 0.1
    assert not descent.path[:, 3].any()
    assert_allclose(descent.path[0], F.constants)
    assert (descent.path[:, :3] > 0).all()
    assert_allclose(descent.best.terms[2].constant, [4, 2, -1, np.inf], rtol=0.01)
    for before, after in zip(F.terms[1:], descent.best.terms[1:], strict=True):
        assert_array_equal(before.matrix, after.matrix)


def test_the_descents_run_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        gamma = jb.descend_gamma(lambda g: 1 / g[0] + 9 / g[1], [1, 1]).best
        F = jb.descend_constants(lambda F: F.constants[0] + 9 / F.constants[0], jb.ball(1.0)).best
    assert_allclose([*gamma, *F.constants], [0.25, 0.75, 3], rtol=1e-3)


def test_an_objective_that_starts_at_nan_gives_nan():
    descent = jb.descend_gamma(reciprocals, [2, 1, 1], args=(np.full(3, np.nan),))
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(descent))


def test_bad_input_is_named():
    for message, call in {
        "objective must be a function": lambda: jb.descend_gamma(1.0, [1, 1]),
        "gamma's sum": lambda: jb.descend_gamma(sum, [0, 0]),
        "optimizer must be": lambda: jb.descend_gamma(sum, [1, 1], optimizer=optax.adam),
        "F must be a LinearClass": lambda: jb.descend_constants(sum, [1.0]),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize(
    ("host", "number", "expected"),
    [
        (lambda a: 1e10 * (1 - a), 1 - 1e-10, 1),
        (lambda a: (np.array([1.7e9 + 1]) - a)[0], 1.7e9, 1),
        (lambda k: 10**-k, 2, 0.01),
        (np.log, 2.0, np.log(2)),
    ],
)
def test_the_host_computes_with_the_numbers_as_they_are(host, number, expected):
    descent = jb.descend_gamma(lambda g, a: g[0] * host(a), [1], args=(number,), steps=1)
    assert_allclose(descent.value, expected, rtol=1e-5)


def test_an_array_keeps_its_digits_until_jax_indexes_it():
    args = (1.7e9 + np.arange(2.0),)
    descent = jb.descend_gamma(lambda g, t: (t - t[0])[g.argmax()], [1, 2], args=args, steps=1)
    assert descent.value == 1


def test_a_number_that_only_jax_reads_is_traced():
    def objective(gamma, weight):
        assert isinstance(weight, jax.core.Tracer), "each new weight would compile again"
        return weight * gamma[0]

    assert_allclose(jb.descend_gamma(objective, [1], args=(0.1,), steps=1).value, 0.1, rtol=1e-6)


def test_a_table_keeps_its_digits_at_a_traced_index():
    def objective(gamma, times, scale):
        return scale * (times[gamma.argmax()] - times[0])

    def descend(scale, objective=objective):
        return jb.descend_gamma(objective, [1, 2], args=(1.7e9 + np.arange(2.0), scale), steps=1)

    assert descend(3.0).value == jax.jit(descend)(3.0).value == 3
    assert descend(3.0).value.dtype == np.float32
    assert float(np.float32(0.7)) < 0.7 <= float(descend(0.7).value)
    times, F = 1.7e9 + np.arange(2.0), jb.ball(1.0) & jb.energy(np.eye(2) / 3, 2.0)
    assert descend(3.0, lambda gamma, _, scale: objective(gamma, jnp.asarray(times), 3)).value == 3
    descent = jb.descend_constants(
        lambda F, times: objective(F.constants, times, 3), F, args=(times,), steps=1
    )
    assert descent.value == 3
    with pytest.raises(ValueError, match="Subtract an offset"):
        descend(3.0, lambda *given: objective(*given) + jax.random.normal(jax.random.key(0)))
