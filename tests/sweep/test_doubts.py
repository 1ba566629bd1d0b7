"""Where NumPy and Python have other rules than XLA, a sweep gives what a plain loop gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb

ROW, BYTES = np.arange(3, dtype=np.float32), np.array([1, 2, 200], np.uint8)


def in_a_scan(x, a):
    return jax.lax.map(lambda k: k * (a + a), x)


@pytest.mark.parametrize(
    ("fn", "x", "ordinary", "unusual"),
    [
        (lambda x, a: a + a, ROW, False, True),
        (lambda x, a: (a > 0) + (a > 1), ROW, 0.5, 2.0),
        (lambda x, a: a + a, ROW, np.False_, np.True_),
        (lambda x, a: ~a, ROW, False, True),
        (in_a_scan, ROW, False, True),
        (lambda x, a: jax.jit(lambda k: k * (a + a))(x), ROW, False, True),
        (lambda x, a: a * 1e300, ROW, 1.0, 1e-310),
        (lambda x, a: a * a * 1e300, ROW, 1.0, 1e-160),
        (lambda x, a: (x * a).sum() > 0, ROW, np.float32(0), np.float32(1e-40)),
        (lambda x, a: a @ a, ROW, ROW, ROW * np.float32(1e-20)),
        (lambda x, a: (a + 1e-9) - a, ROW, BYTES // 2, BYTES),
        (lambda x, a: a / 3 - 66.6666, ROW, np.uint8(1), np.uint8(200)),
        (lambda x, a: a.sum() * 2**20, ROW, np.ones(3, np.int32), np.full(3, 2**12, np.int32)),
        (lambda x, a: (a < 300) & (a > -1), ROW, BYTES // 2, BYTES),
        (lambda x, a: a.astype(int), ROW, ROW, ROW * np.float32(3e9)),
        (lambda x, a: x // a, np.int32(7), np.int32(2), np.int32(0)),
        (lambda x, a: 1.0 * (1 << a), ROW, 3, 70),
        (lambda x, a: x - a, ROW + 2**20, np.float64(0.5), np.float64(2**20 + 0.01)),
        (lambda x, a: x[a], jnp.arange(3.0), 1, 7),
        (lambda x, a: jnp.asarray(x).at[a].get(mode="fill", fill_value=9), ROW, 1, 7),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Bitwise inversion")
def test_the_host_s_rules_hold(fn, x, ordinary, unusual):
    cases = [{"x": x, "a": a} for a in (ordinary, unusual)]
    np.testing.assert_allclose(jb.sweep(fn, cases), [fn(**case) for case in cases], rtol=1e-6)


@pytest.mark.parametrize(
    ("fn", "good", "bad", "cause"),
    [
        (lambda x, a: x[a], -3, 3, "index 3 is out of bounds"),
        (lambda x, a: x[a].sum(), [0, 2], [0, -4], "index -4 is out of bounds"),
        (lambda x, a: x[jnp.argmax(x) + a], 0, 1, "index 3 is out of bounds"),
        (lambda x, a: a[2], ROW, ROW[:2], "index 2 is out of bounds"),
        (lambda x, a: 1 / a, 2.0, 0.0, "ZeroDivisionError"),
        (lambda x, a: 7.0 * (7 % a), 2, 0, "ZeroDivisionError"),
    ],
)
def test_what_a_loop_raises_fails_that_case(fn, good, bad, cause):
    with pytest.warns(UserWarning, match=f"case 1: .*{cause}"):
        result = jb.sweep(fn, [{"x": ROW, "a": a} for a in (good, bad)])
    np.testing.assert_array_equal(result, [fn(ROW, good), np.nan])


def test_only_the_points_in_doubt_leave_the_batch_and_failed_cases_are_not_saved(tmp_path):
    def fn(x, i):
        eager.extend([] if isinstance(i, jax.core.Tracer) else [i])
        return x[i], jnp.take(x, i + 9, mode="clip")

    for _ in range(2):
        eager = []
        with pytest.warns(UserWarning, match="case 0: .*index 5"):
            result = jb.sweep(fn, [{"x": ROW}], grid={"i": [1, 5]}, resume=tmp_path)
        np.testing.assert_array_equal(result, [[[1, np.nan]], [[2, np.nan]]])
        assert eager == [5]


def test_a_function_that_fails_in_64_bits_resumes_until_a_global_changes(tmp_path):
    def fn(late):
        step = jnp.sum(late - early) * jnp.ones(())
        return jax.lax.fori_loop(0, 2, lambda _, total: total + step, np.float32(0))

    early, cases = np.full(2, 1.7e9), [{"late": np.full(2, 1.7e9 + k)} for k in (3, 10)]
    assert jb.sweep(fn, cases, resume=tmp_path).tolist() == [12, 40]
    files = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert jb.sweep(fn, cases, resume=tmp_path).tolist() == [12, 40]
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    early += 1
    assert jb.sweep(fn, cases, resume=tmp_path).tolist() == [8, 36]


def test_ordinary_work_on_the_host_stays_in_batches():
    def fn(X, y, rows, pixels, c, mask):
        assert isinstance(X, jax.core.Tracer), "the cases run one by one"
        Z = (X - X.mean(0)) / (X.std(0) + 1e-30)
        errors = ((Z @ Z[0] > 0) != (y == 1)) & mask
        return errors.sum() / mask.sum() + c * Z[rows, -1].max() + (pixels / 255 - 0.5).var()

    random = np.random.default_rng(0)
    case = {"X": random.normal(size=(8, 3)).astype("f"), "y": np.arange(8, dtype="f") % 2}
    case |= {"rows": np.array([0, -8], np.int32), "pixels": BYTES, "c": 0.3}
    assert np.isfinite(jb.sweep(fn, [case])).all()


def test_whole_numbers_and_tables_of_bytes_stay_in_batches():
    def fn(flags, y, pixels, table):
        assert isinstance(flags, jax.core.Tracer), "the cases run one by one"
        counts = (flags.sum(1) > 1).sum() + (2 * (flags > 0.3) - 1.0 == y).sum()
        return counts + ((y + 1) / 2).astype(int).sum() + table[pixels].sum() * (pixels == 1).sum()

    case = {"flags": np.tri(3, dtype="f"), "y": np.float32([1, -1, 1]), "pixels": BYTES}
    assert jb.sweep(fn, [case | {"table": np.arange(256, dtype="f")}]).tolist() == [2 + 5 + 2 + 203]


def test_a_product_that_rounding_made_whole_is_in_doubt():
    def fn(share):
        return jnp.where(share * 100 < 29, 1, 0) + 0 * jax.random.normal(jax.random.key(0))

    assert jb.sweep(fn, [{"share": 0.29}]).tolist() == [fn(0.29)] == [1]


def test_a_key_does_not_hide_a_constant_that_bytes_would_wrap():
    result = jb.sweep(lambda a, key: a < 300, [{"a": BYTES}], key=jax.random.key(0))
    assert result.all()
