"""Padding and the quick route, against the same calls without them and against NumPy."""

import jax
import numpy as np
import pytest
import scipy.optimize

import jaxbounds as jb
from jaxbounds._classes.padding import padded_sample
from jaxbounds._complexity.draws import signed_sums
from jaxbounds._numerics import compilation

KEY, P = jax.random.key(0), 12
random = np.random.default_rng(0)
X, U = random.normal(size=(2, 40, P)).astype(np.float32)
y, PAIRS = np.sign(X[:, 0] + X[:, 1]), random.permutation(40).reshape(-1, 2)


def ellipsoids(U, c=4.0):
    return jb.ball(1.0) & jb.energy(U, c)


def compilations(caplog, call):
    caplog.clear()
    with jax.log_compiles():
        call()
    return sum(record.getMessage().startswith("Compiling") for record in caplog.records)


@pytest.mark.parametrize(
    "F",
    [
        ellipsoids(U),
        jb.ball(1.0) & jb.poset(U, PAIRS, np.linspace(-1, 1, 20)),
        jb.halfspaces(U, -0.5),
        jb.must_link(U, PAIRS, 0.0),
        jb.bounded_labels(U, np.linspace(1, 9, 40)),
    ],
)
def test_added_rows_change_no_constraint(F):
    _, G, _ = padded_sample(X, F, None)
    old, new = jax.device_get((F.terms[-1], G.terms[-1]))
    rows = len(old.matrix)
    assert len(new.matrix) > rows
    np.testing.assert_array_equal(np.asarray(new.matrix)[:rows], old.matrix)
    assert (np.atleast_1d(new.constant)[:rows] == old.constant).all()
    assert not np.asarray(new.matrix)[rows:].any()
    assert (np.atleast_1d(new.constant)[rows:] > 0).all()


def test_rows_stay_where_their_number_matters():
    for F in (jb.sparse_labels(U, 1.0), jb.energy(U[:3], 1.0), jb.bounded_labels(U[:2, :2], 1.0)):
        assert padded_sample(X[:, : F.dimension], F, None)[1].terms[0] is F.terms[0]
    F = jb.bounded_labels(U, 1.0)
    assert padded_sample(X, F, None, keep_weights=True)[1].terms[0] is F.terms[0]


def test_large_and_traced_work_is_not_padded():
    large = np.ones((compilation.SMALL // 2, 1), np.float32)
    assert padded_sample(large, jb.ball(1.0), None)[0] is large
    assert jax.eval_shape(lambda X: padded_sample(X, jb.ball(1.0), None)[0], X).shape == X.shape


@pytest.mark.parametrize(
    "call",
    [
        lambda n: jb.trace_bound(X[:n], ellipsoids(U[:n])),
        lambda n: jb.rademacher_complexity(KEY, X[:n], ellipsoids(U[:n]), draws=64),
        lambda n: jb.fit(
            X[:n], y[:n], jb.ball(1.0) & jb.poset(U[:n], PAIRS[: n // 2] % n, 1.0), loss="hinge"
        ),
    ],
)
def test_a_few_rows_fewer_compile_nothing(call, caplog):
    assert compilations(caplog, lambda: jax.jit(lambda: 0)()) == 1
    call(40)
    assert compilations(caplog, lambda: call(37)) == 0


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_key_keeps_its_draws(impl):
    key, mask = jax.random.key(1, impl=impl), np.arange(40) != 3
    sums = np.asarray(signed_sums(key, X, 64, "rademacher"), float)
    F = ellipsoids(U, 1e6)
    mean = jb.rademacher_complexity(key, X, F, draws=64).mean
    assert mean == pytest.approx(np.linalg.norm(sums, axis=1).mean() / 40, rel=1e-4)
    if impl == "threefry2x32":
        spoiled = np.where(mask[:, None], X, np.nan)
        masked = jb.rademacher_complexity(key, spoiled, F, draws=64, mask=mask)
        assert masked.mean == jb.rademacher_complexity(key, X[mask], F, draws=64).mean


@pytest.mark.parametrize("spread", [0, 2, 4])
@pytest.mark.parametrize("c", [1e-6, 4.0, 1e6])
def test_the_quick_route_gives_way_where_it_is_not_accurate(spread, c):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(P, P)))[0]
    M = (U * np.logspace(0, -spread, P) @ rotation).astype(np.float32)
    _, values, vectors = np.linalg.svd(M.astype(float))
    squares = np.square(X @ vectors.T).sum(0)

    def trace(odds):
        return (squares * (1 + np.exp(odds)) / (np.exp(odds) + values**2 / c)).sum()

    best = scipy.optimize.minimize_scalar(trace, bounds=(-40, 40)).fun ** 0.5 / 40
    assert best * (1 - 1e-6) <= jb.trace_bound(X, ellipsoids(M, c)) <= best * 1.01
