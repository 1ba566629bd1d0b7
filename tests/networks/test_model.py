"""The certificate is about the model and the rows as they are given."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxbounds import networks
from jaxbounds._networks import certify as certifying
from jaxbounds._numerics import compilation
from tests.networks.tokens import (
    KEY,
    ROWS,
    ZERO,
    around,
    centred,
    masked,
    noisy_labels,
    table,
)


def test_ties_and_nan_are_mistakes_and_every_row_counts_once():
    patterns = np.array([[2, 1, 0], [np.inf, 0, 0], [1, 1, 0], [np.nan, 0, 0], [1, 0, np.nan]])
    patterns = np.concatenate([patterns, [[np.inf, np.inf, 0], [1.001, 1, 0]]]).astype(np.float32)

    def apply(_, rows):
        assert len(rows) == 1
        return jnp.asarray(patterns)[rows].astype(jnp.bfloat16)

    X, y = np.random.default_rng(0).integers(7, size=ROWS), np.zeros(ROWS, int)
    X[[0, -1]] = 2
    certificate = networks.certify(KEY, X, y, apply, around([0.0], 1.0), ZERO[:1]).certificate
    assert round(float(certificate.empirical) * ROWS) == (X > 1).sum()


@pytest.mark.parametrize("randomized", [False, True])
def test_rounding_does_not_break_a_tie_for_the_label(randomized):
    """An optimizing XLA may compute the label's score again, with a fused multiply-add."""

    def tied(W, rows):
        return (rows @ W) * rows[:, :1] + rows @ jnp.tile(W, 10)

    def certify(X, y, Q):
        return networks.certify(KEY, X, y, tied, Q, Q.mean, randomized=randomized, draws=1)

    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((200, 4), np.float32), rng.integers(10, size=200)
    optimized = jax.jit(certify, compiler_options={"xla_backend_optimization_level": 3})
    assert optimized(X, y, around(np.ones((4, 1)), 0.3)).certificate.empirical == 1


def times(factor):
    return lambda scores: scores * factor


def on_the_host(layer):
    return lambda scores: jax.pure_callback(layer, scores, scores, vmap_method="expand_dims")


def read_from(reference):
    return lambda scores: scores * reference[...]


LAYERS = {
    "float": times,
    "NumPy": lambda sign: times(np.full(2, sign)),
    "JAX": lambda sign: times(jnp.full(2, sign)),
    "reference": lambda sign: read_from(jax.new_ref(jnp.full(2, sign))),
    "jit": lambda sign: jax.jit(times(jnp.full(2, sign))),
    "jit in remat": lambda sign: jax.checkpoint(jax.jit(times(np.full(2, sign)))),
    "callback": lambda sign: on_the_host(times(sign)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_the_certificate_is_for_what_apply_reads_now(kind):
    def apply(w, tokens):
        return layer(table(w, tokens))

    X, y, Q = noisy_labels()
    for sign in (1.0, -1.0):
        layer = LAYERS[kind](sign)
        network = networks.certify(KEY, X[:50], y[:50], apply, Q, ZERO, draws=1)
        error = np.mean((sign * np.asarray(network.params)[X[:50]] > 0) != y[:50])
        assert network.certificate.empirical == pytest.approx(error)


def test_frozen_weights_are_arguments_and_are_read_at_each_call():
    def apply(w, tokens):
        return jax.nn.relu(table(w, tokens) * frozen)

    def error():
        return networks.certify(KEY, X[:50], y[:50], apply, Q, ZERO, draws=1).certificate.empirical

    (X, y, Q), frozen = noisy_labels(), np.ones(2)
    assert error() < 1
    programs, frozen[:] = set(compilation._programs), 0
    assert error() == 1
    assert set(compilation._programs) == programs


def test_rows_may_be_any_pytree():
    def apply(w, rows):
        tokens, mask = rows["text"]
        return table(w, (tokens * mask).sum(1))

    X, y, Q = noisy_labels()
    tokens, mask = np.stack([X, X + 1], axis=1), np.array([[True, False]] * ROWS)
    risk = networks.certify(KEY, list(X), y, table, Q, ZERO).certificate.risk
    assert (
        networks.certify(KEY, {"text": [tokens, mask]}, y, apply, Q, ZERO).certificate.risk == risk
    )


@pytest.mark.parametrize("kind", [list, np.int64, np.uint64, ">i4", object])
def test_integers_that_float32_cannot_tell_apart_keep_their_identity(kind):
    X = [2**24, 2**24 + 1] * 4
    X = X if kind is list else np.array(X, kind)
    Q = around([-1.0, 1.0], 0.01)
    network = networks.certify(KEY, X, [0, 1] * 4, lambda w, i: table(w, i % 2), Q, ZERO[:2])
    assert network.certificate.empirical == 0


def test_chunks_follow_the_activations_and_are_halved_until_they_fit(monkeypatch):
    def widening(w, tokens):
        return table(w, tokens) * (
            1 + jnp.cos(tokens[:, None] * jnp.arange(4096.0)).max(1)[:, None]
        )

    def on_a_small_device(randomized, draws, at_once, *arguments):
        tried.append(at_once)
        if at_once > room:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory")
        return certified(randomized, draws, at_once, *arguments)

    (X, y, Q), certified, tried, room = noisy_labels(), certifying._certified, [], 100
    monkeypatch.setattr(certifying, "_certified", on_a_small_device)
    network = networks.certify(KEY, X, y, widening, Q, ZERO, draws=1)
    assert tried == [256, 128, 64]
    assert network.certificate.empirical == pytest.approx(np.mean((network.params[X] > 0) != y))
    tried, room = [], 0
    with pytest.raises(ValueError, match="Out of memory"):
        networks.certify(KEY, X, y, table, Q, ZERO, draws=1)
    assert (tried[0], tried[-1]) == (ROWS, 1)


@pytest.mark.slow
def test_apply_may_close_over_a_tracer():
    def error(sign):
        apply = jax.tree_util.Partial(lambda sign, w, tokens: sign * table(w, tokens), sign)
        return networks.certify(KEY, [0], [1], apply, Q, ZERO[:1], draws=1).certificate.empirical

    Q = around([1.0], 0.01)
    with jax.checking_leaks():
        errors, slopes = jax.vmap(jax.value_and_grad(error))(np.array([1.0, -1.0]))
    assert errors.tolist() == [0, 1] and not slopes.any()


def test_traced_bad_input_gives_nan_in_its_element():
    X, y, Q = noisy_labels()

    def risk(y, mixing):
        def apply(w, rows):
            return jnp.where(mixing, centred(w, rows), table(w, rows))

        return networks.certify(KEY, X[:9], y, apply, Q, ZERO, draws=1).certificate.risk

    risks = jax.vmap(risk)(np.array([y[:9], y[:9] - 1, y[:9] + 1, y[:9]]), np.arange(4) == 3)
    assert np.isnan(risks).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"y": [0, 1, 2]}, ValueError, "y must be labels from 0 to 1.*got 2"),
        ({"y": [-1, 1, 1]}, ValueError, "got -1"),
        ({"y": [0, 0.5, 1]}, ValueError, "got 0.5"),
        ({"y": [0, 1]}, ValueError, "each of the 3 rows"),
        ({"y": np.eye(3)}, ValueError, "y must be a vector"),
        ({"X": [0.0, np.nan, 1.0]}, ValueError, "X must be finite"),
        ({"X": [0, 1, 2**32]}, ValueError, "X must be within the range of int32, got 4294967296"),
        ({"X": [0, -(2**32), 1]}, ValueError, "X must be within the range of int32"),
        ({"X": [2**63 + 1, -1, 0]}, ValueError, "int32, got 9223372036854775809"),
        ({"X": {"a": [0, 1, 2], "b": [0, 1]}}, ValueError, r"equally many rows, got \[3, 2\]"),
        ({"y": [0, 1, 2**32 + 1]}, ValueError, "y must be labels"),
        ({"X": pd.Series([0, 1, 2]), "y": pd.Series([0, 1, 1])[::-1]}, ValueError, "indexes"),
        ({"X": ["a", "b", "c"]}, TypeError, "X must hold real numbers"),
        ({"X": []}, ValueError, "at least one row"),
        ({"apply": lambda w, rows: w[rows]}, ValueError, r"\(rows, classes\).*got shape \(1,\)"),
        ({"apply": lambda w, rows: w[rows, None]}, ValueError, "at least 2 classes"),
        ({"apply": lambda w, rows: table(w, rows).T}, ValueError, r"got shape \(2, 1\)"),
        ({"apply": lambda w, rows: (table(w, rows), {})}, ValueError, "got a tuple"),
        ({"apply": lambda w, rows: table(w, rows) > 0}, TypeError, "floats"),
        ({"apply": lambda w, rows, key: w}, ValueError, "no key"),
        ({"apply": centred}, ValueError, "other scores in a batch.*batch statistics"),
        ({"apply": masked(-np.inf)}, ValueError, "other scores in a batch"),
        ({"apply": masked(-1e4)}, ValueError, "other scores in a batch"),
        ({"apply": None}, TypeError, "apply must be a function"),
        ({"prior_mean": {"w": ZERO}}, ValueError, "prior_mean must have the structure"),
        ({"posterior": ZERO}, TypeError, "Posterior"),
        ({"draws": 0}, ValueError, "draws"),
        ({"delta": 95}, ValueError, "delta"),
        ({"key": 0}, TypeError, "key"),
    ],
)
def test_bad_input_is_named(change, error, words):
    good = {"key": KEY, "X": [0, 1, 2], "y": [0, 1, 1], "apply": table, "prior_mean": ZERO}
    with pytest.raises(error, match=words):
        networks.certify(**{**good, "posterior": around(ZERO, 1.0), **change})
