import dataclasses
import functools
import re

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds._complexity import draws
from jaxbounds._complexity.draws import signed_sums
from tests import oracles

KEY = jax.random.key(0)
rng = np.random.default_rng(0)
X, U = np.float32(rng.normal(size=(10, 4))), np.float32(rng.normal(size=(3, 4)))
ORACLE = oracles.BallAndFactor(2.0, U, 1.0)


def knowledge():
    return jb.ball(2.0) & jb.energy(U, 1.0)


@pytest.mark.parametrize("complexity", [jb.rademacher_complexity, jb.gaussian_complexity])
def test_intervals_cover_the_truth_and_follow_their_formula(complexity):
    signs = complexity is jb.rademacher_complexity
    sigma = oracles.all_signs(10)
    if not signs:
        sigma = stats.qmc.MultivariateNormalQMC(np.zeros(10), rng=1).random(2**15)
    values = ORACLE.support(sigma @ X) / 10
    T, delta = 256, 0.2
    result = jax.vmap(lambda key: complexity(key, X, knowledge(), draws=T, delta=delta))(
        jax.random.split(KEY, 1000)
    )
    result = jax.device_get(result)
    assert (result.lower > values.mean()).mean() <= delta / 2
    assert (result.upper < values.mean()).mean() <= delta / 2
    assert result.converged.all()
    assert result.mean.mean() == pytest.approx(values.mean(), rel=5e-3)
    assert result.variance.mean() == pytest.approx(values.var(), rel=2e-2)
    assert result.stderr.mean() == pytest.approx(result.mean.std(), rel=0.1)
    assert values.var() <= result.variance_bound[0] <= jb.paper_variance_bound(X, knowledge())

    first = float(jb.optimal_gamma(X, knowledge())[0])
    M = X @ np.linalg.solve(first * np.eye(4) / 4 + (1 - first) * U.T @ U, X.T) / 100
    L, S, log = np.sqrt(np.linalg.eigvalsh(M)[-1]), np.trace(M), np.log(2 / delta)
    if signs:
        u = np.sqrt(log / T)
        below = np.sqrt(2 * min(2 * L**2, S) * log / T)
        above = min(np.sqrt(2 * min(4 * L**2, S) * log / T), L * u * (1 + (np.expm1(u) / u) ** 2))
    else:
        z = stats.norm.isf(delta / 2)
        below = above = (z * stats.norm.cdf(z) + stats.norm.pdf(z)) * L / np.sqrt(T)
    np.testing.assert_allclose(result.upper, np.minimum(result.mean + above, S**0.5), rtol=1e-4)
    unclipped = result.mean - below > jb.lower_bound(X, knowledge())
    assert unclipped.mean() > 0.5
    np.testing.assert_allclose(result.lower[unclipped], (result.mean - below)[unclipped], rtol=1e-4)


def test_the_interval_is_clipped_to_the_sure_bounds_but_the_mean_is_not():
    result = jax.vmap(lambda key: jb.rademacher_complexity(key, X, knowledge(), draws=1))(
        jax.random.split(KEY, 200)
    )
    lower, upper = jb.lower_bound(X, knowledge()), jb.trace_bound(X, knowledge())
    np.testing.assert_allclose([result.lower.min(), result.upper.max()], [lower, upper], rtol=1e-5)
    assert result.mean.min() < lower and result.mean.max() > upper


def test_the_ball_bound_is_no_equality():
    """Two equal rows: the complexity is 0.5, and the bound 0.707."""
    result = jb.rademacher_complexity(KEY, [[1.0], [1.0]], jb.ball(1.0), draws=40_000)
    assert result.lower <= 0.5 <= result.upper < 0.52
    assert jb.trace_bound([[1.0], [1.0]], jb.ball(1.0)) == pytest.approx(0.5**0.5, rel=1e-5)


@pytest.mark.parametrize("kind", ["rademacher", "gaussian"])
def test_draws_do_not_depend_on_padding_or_on_the_type_of_float(kind):
    plain = np.asarray(signed_sums(KEY, np.eye(10, dtype=np.float32), 600, kind))
    padded = signed_sums(KEY, np.eye(5000, 10, dtype=np.float32), 600, kind)
    np.testing.assert_array_equal(plain, padded)
    with jax.enable_x64(True):
        np.testing.assert_allclose(plain, signed_sums(KEY, np.eye(10), 600, kind), rtol=1e-6)


def test_an_accelerator_takes_the_same_draws_in_fewer_steps(monkeypatch):
    rows = np.float32(np.random.default_rng(0).integers(-9, 9, (4 * 2048 + 5, 3)))
    serial = signed_sums(KEY, rows, 1500, "rademacher")
    for room, steps in ((2, 4), (6, 2), (100, 1)):
        monkeypatch.setattr(draws, "chunk_size", lambda *_, room=room: room)
        program = jax.jit(lambda X: signed_sums.__wrapped__(KEY, X, 1500, "rademacher"))
        assert max(map(int, re.findall(r"length=(\d+)", str(program.trace(rows).jaxpr)))) == steps
        np.testing.assert_array_equal(program(rows), serial)


def test_draws_are_independent_across_tiles():
    rows = np.float32(np.arange(4100)[:, None] == [0, 1, 2048, 2049, 4096, 4097])
    sigma = np.asarray(signed_sums(KEY, rows, 8192, "rademacher"))
    assert set(np.unique(sigma)) == {-1, 1}
    both = np.hstack([sigma[:-512], sigma[512:], sigma[1:-511]])
    np.testing.assert_allclose(both.T @ both / len(both), np.eye(18), atol=0.05)


def test_a_mask_gives_the_draws_of_the_rows_that_count():
    mask = np.arange(20) % 2 == 1
    holes = np.where(mask[:, None], np.repeat(X, 2, axis=0), np.nan)
    masked = jb.rademacher_complexity(KEY, holes, knowledge(), mask=mask)
    plain = jb.rademacher_complexity(KEY, X, knowledge())
    np.testing.assert_allclose(jax.tree.leaves(masked), jax.tree.leaves(plain), rtol=1e-5)


def test_an_interval_is_printed_no_narrower_than_it_is():
    result = jb.rademacher_complexity(KEY, X, knowledge())
    result = dataclasses.replace(result, lower=np.float32(0.41319), upper=np.float32(0.49781))
    assert "lower=0.4131, upper=0.4979" in repr(result) and "converged=True" in repr(result)
    assert "<td>0.4131</td><td>0.4979</td>" in result._repr_html_()


def test_memory_does_not_grow_with_draws_times_rows():
    def mean(X):
        return jb.rademacher_complexity(KEY, X, knowledge(), draws=100_000).mean

    compiled = (
        jax.jit(jax.grad(mean)).lower(jax.ShapeDtypeStruct((10_000, 4), np.float32)).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 40e6


def test_an_unbounded_class_gives_infinity():
    result = jb.rademacher_complexity(KEY, X, jb.energy(U, 1.0))
    assert result.mean == result.upper == np.inf and not result.converged
    assert not np.isnan(jax.tree.leaves(result)).any()


def test_a_delta_below_the_floats_gives_the_sure_bound():
    result = jb.rademacher_complexity(KEY, X, knowledge(), delta=1e-40)
    assert result.upper == pytest.approx(ORACLE.root(X) / len(X), rel=1e-3)


def test_a_polytope_without_a_ball_has_a_finite_interval():
    truth = np.abs(oracles.all_signs(10) @ X).sum(1).mean() / 10
    result = jb.rademacher_complexity(KEY, X, jb.coefficient_bounds(-np.ones(4), 1.0))
    assert result.converged and 0.8 * truth < result.lower <= truth <= result.upper < 1.2 * truth


@pytest.mark.parametrize("count", [1024, 20_000], ids=["in float64", "on a grid"])
def test_two_time_stamps_keep_their_digits(count):
    random = np.random.default_rng(0)
    start = 1.7e9 + random.uniform(0, 3e7, 90)
    rows = np.column_stack([start, start + random.uniform(0, 600, 90), random.normal(size=90)])
    sigma = np.float64(signed_sums(KEY, np.eye(50, dtype=np.float32), count, "rademacher"))
    truth = oracles.BallAndFactor(1.0, rows[50:], 1.0).support(sigma @ rows[:50]).mean() / 50
    F = jb.ball(1.0) & jb.energy(rows[50:], 1.0)
    result = jb.rademacher_complexity(KEY, rows[:50], F, draws=count)
    assert result.converged and truth <= result.mean <= 1.0001 * truth


def test_the_mean_has_a_gradient_from_one_solve_and_the_interval_has_none():
    def field(name, X, c):
        F = jb.ball(2.0) & jb.energy(U, c)
        return getattr(jb.rademacher_complexity(KEY, X, F, draws=40_000), name)

    mean, c = functools.partial(field, "mean"), np.float32(1)
    in_X, in_c = jax.grad(mean, (0, 1))(X, c)
    sums = oracles.all_signs(10) @ X / 10
    above, below = (oracles.BallAndFactor(2.0, U, c).support(sums).mean() for c in (1.001, 0.999))
    assert in_c == pytest.approx((above - below) / 0.002, rel=1e-2)
    assert (in_X * X).sum() == pytest.approx(above, rel=1e-2)
    solves = [jax.jit(f).lower(X, c).as_text().count("syevd") for f in (mean, jax.grad(mean))]
    assert solves[0] >= solves[1] > 0
    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.eval_shape(jax.grad(functools.partial(field, "upper")), X, c)


def test_an_ellipsoid_that_the_draws_do_not_resolve_keeps_its_trace_bound():
    """The row is orthogonal to a, so the ball alone binds."""
    a, row = np.float32([7, 1, -2, -9]), np.float32([[0, 2, 1, 0]])
    result = jb.rademacher_complexity(KEY, row, jb.ball(1.0) & jb.ellipsoid(np.outer(a, a), 1e-24))
    assert np.sqrt(5) <= result.upper <= 1.001 * np.sqrt(5)


def test_a_sample_of_zeros_has_converged():
    result = jb.rademacher_complexity(KEY, 0 * X, knowledge())
    assert result.upper == 0 and result.converged
