"""A sweep keeps the digits that a plain loop keeps."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxbounds as jb
from tests.sweep.samples import close


def test_float64_reaches_the_computing_thread(x64):
    assert jb.sweep(lambda x: x + 1, [{"x": 1e-12}]).tolist() == [1 + 1e-12]


def gap(late, early, key):
    return jnp.sum(late - early)


def gap_with_a_draw(late, early, key):
    return jnp.sum(late - early) + jax.random.normal(key)


def gap_in_a_float32_loop(late, early, key):
    step = jnp.sum(late - early) * jnp.ones(())
    return jax.lax.fori_loop(0, 2, lambda _, total: total + step, np.float32(0))


@pytest.mark.parametrize("fn", [gap, gap_with_a_draw, gap_in_a_float32_loop])
@pytest.mark.parametrize(
    "early",
    [1.7e9, 2**60, np.full(2, 1.7e9), np.full(2, 2**60), np.full(2, 1.7e9, ">f8"), 2.0],
    ids=repr,
)
def test_64_bit_numbers_give_what_a_plain_loop_gives(fn, early):
    key = jax.random.key(0)
    cases = [{"late": early + k, "early": early} for k in (3, 10)]
    expected = [fn(**case, key=jax.random.fold_in(key, i)) for i, case in enumerate(cases)]
    close(jb.sweep(fn, cases, key=key), expected)
    grid = {"late": [case["late"] for case in cases]}
    result = jb.sweep(fn, [{}], shared={"early": np.asarray(early)}, grid=grid, key=key)
    close(result[0], [fn(**case, key=jax.random.fold_in(key, 0)) for case in cases])


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("early", [np.float64(2**31 - 3), np.full(2, 2**31 - 3.0)], ids=repr)
def test_a_64_bit_global_keeps_its_digits_beside_32_bit_cases(early, noise):
    def fn(late, scale, key):
        return scale * jnp.mean(late - early) + (noise and jax.random.normal(key))

    key, case = jax.random.key(0), {"late": np.full(2, 2**31, np.float32)}
    draw = noise * jax.random.normal(jax.random.fold_in(key, 0))
    for count in (1, 17):
        close(jb.sweep(fn, [case], key=key, grid={"scale": np.ones(count, np.float32)}), 3 + draw)


def test_resuming_sees_the_last_digits_of_a_global_in_a_function_that_draws(tmp_path):
    def fn(late, key):
        return jnp.mean(late - early) + 0 * jax.random.normal(key)

    cases, key = [{"late": np.full(2, 1.7e9 + 10)}], jax.random.key(0)
    for early in (1.7e9 + 3, 1.7e9 + 4):
        assert jb.sweep(fn, cases, key=key, resume=tmp_path) == 1.7e9 + 10 - early


def test_a_function_that_draws_may_still_use_jax_s_own_methods():
    def fn(x, key):
        return x.at[0].add(jax.random.normal(key))[1]

    close(jb.sweep(fn, [{"x": np.array([0.1, 0.2])}], key=jax.random.key(0)), [0.2])


def test_a_certificate_of_time_stamps_is_above_their_loss():
    y = 1.7e9 + np.random.default_rng(0).uniform(0, 1e6, 200)
    cases = [{"y": y, "predicted": y + 10}]
    risk = jb.sweep(lambda y, predicted: jb.holdout_certificate(y, predicted, clip=60).risk, cases)
    assert 10 < risk[0] < 20


def test_a_python_number_widens_no_array():
    cases = [{"x": np.ones(2, np.float32), "a": 0.1}]
    assert jb.sweep(lambda x, a, b: x * a * b, cases, grid={"b": [0.1]}).dtype == np.float32


@pytest.mark.parametrize(
    ("host", "a", "b"),
    [
        (lambda a, b: 1e4 * (a - b), 1000.0002, 1000.0001),
        (lambda a, b: 1e10 * (1 - a), 1 - 1e-10, 0.0),
        (lambda a, b: 1e4 * (a - 999.9999), 1000.0, 0.0),
        (lambda a, b: 1.0 * (a > b), 0.1 + 1e-12, 0.1),
        (lambda a, b: a // b, 3 - 1e-9, 1.0),
        (lambda a, b: a**b, 1 + 1e-9, 2.0**30),
        (lambda a, b: a * b / 1e10, 100_000, 100_000),
    ],
)
def test_single_numbers_keep_their_digits_in_a_function_that_draws(host, a, b):
    def fn(x, a, b, key):
        return x.at[0].set(host(a, b))[0] + 0 * jax.random.normal(key)

    key, x = jax.random.key(0), np.zeros(1, np.float32)
    close(jb.sweep(fn, [{"x": x, "a": a, "b": b}], key=key), host(a, b))
    close(jb.sweep(fn, [{"x": x, "b": b}], grid={"a": [a]}, key=key), host(a, b))
    close(jb.sweep(fn, [{"x": x, "b": b}], shared={"a": a}, key=key), host(a, b))


def test_settings_that_only_jax_reads_leave_a_function_that_draws_in_batches():
    def fn(noise, c, key):
        assert isinstance(noise, jax.core.Tracer), "the cases run one by one"
        X = 1 + 2 * noise * jax.random.normal(key, (4, 2))
        return jb.relative(jb.ball(c) & jb.energy(X, noise)).violation(X[0])

    result = jb.sweep(fn, [{"noise": 0.1}], grid={"c": [0.3, 0.7]}, key=jax.random.key(0))
    assert (result > 0).all()


LONG = [2**60 + 1, 2**60]


@pytest.mark.parametrize(
    "rounded",
    [
        pd.DataFrame({"time": LONG, "size": 0.5}),
        pd.DataFrame({"time": LONG, "size": np.ones(2, np.uint64)}),
        pd.Series([*LONG, None], dtype="Int64"),
        pl.DataFrame({"time": LONG, "size": [0.5, 1.5]}),
        pl.Series([*LONG, None]),
        np.array([*LONG, 0.5], object),
    ],
    ids=lambda value: type(value).__name__,
)
def test_integers_that_floats_would_change_fail_their_case(rounded):
    kept = pd.DataFrame({"time": [2**60, 0], "size": 2.0**70})
    with pytest.warns(UserWarning, match="case 0: .*no type of 64 bits"):
        close(jb.sweep(lambda X: X.min(), [{"X": rounded}, {"X": kept}]), [np.nan, 0])


@pytest.mark.parametrize(
    ("fn", "x", "expected"),
    [
        (lambda x: 10**-x, 3, 0.001),
        (lambda x: 2.0**70 / 2**x, 70, 1),
        (lambda x: 27e18 / x**3, 3_000_000, 1),
        (lambda x: 27e18 / (x * x * x), 3_000_000, 1),
        (lambda x: x.sum(), np.full(512, 2**23, np.int32), 2**32),
        (lambda x: x.prod(), np.full(4, 1000, np.int32), 10**12),
        (lambda x: (x - x.mean()).max(), np.array([1, 3], np.int32) + 1_700_000_000, 1),
    ],
)
def test_integers_are_neither_wrapped_nor_rounded_where_a_plain_loop_keeps_them(fn, x, expected):
    close(jb.sweep(fn, [{"x": x}]), [expected])
    close(jb.sweep(fn, [{}], grid={"x": [x]}), [[expected]])


def test_ordinary_integers_stay_in_batches():
    def fn(y, pixels, seed):
        assert isinstance(y, jax.core.Tracer), "the cases run one by one"
        return (2 * y - 1).sum() + (pixels - 1).mean() + (1000 * seed + 1) % 7

    case = {"y": np.ones(3, np.int32), "pixels": np.full(2, 255, np.uint8), "seed": 7}
    close(jb.sweep(fn, [case]), [258])


def test_an_array_keeps_its_digits_until_jax_indexes_it():
    def fn(t, key):
        late = (t - 1.7e9).at[0].set(0 * jax.random.normal(key))
        return late + jax.lax.map(lambda k: (t - t[0])[k], jnp.arange(3))

    close(jb.sweep(fn, [{"t": 1.7e9 + np.arange(3.0)}], key=jax.random.key(0)), [[0, 2, 4]])
