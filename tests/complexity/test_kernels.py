import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist

import jaxbounds as jb

N, M = 20, 12
DIFFERENCES = np.diff(np.eye(M), axis=0)
COMPLETE_GRAPH = np.array([np.eye(M)[i] - np.eye(M)[j] for i in range(M) for j in range(i)])


def points(seed, p):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(N, p)), rng.normal(size=(M, p))


def grams(X, U, kernel=np.inner, dtype=float):
    pairs = {"K_XX": (X, X), "K_XU": (X, U), "K_UU": (U, U)}
    return {name: kernel(*pair).astype(dtype) for name, pair in pairs.items()}


def gaussian(A, B, width=1.0):
    return np.exp(-cdist(A, B, "sqeuclidean") / width**2)


def from_features(X, rows, radius, c):
    """The trace bound at the best γ, as a sum of positive terms in feature space."""
    _, singular, directions = np.linalg.svd(rows)
    spectrum = np.pad(singular**2, (0, X.shape[1] - len(singular))) / c
    weights = np.square(X @ directions.T).sum(0)

    def objective(logit):
        gamma, rest = 1 / (1 + np.exp(-logit)), 1 / (1 + np.exp(logit))
        return np.log((weights / (gamma / radius**2 + rest * spectrum)).sum())

    grid = np.linspace(-60, 60, 241)
    start = grid[np.argmin([objective(logit) for logit in grid])]
    best = minimize_scalar(objective, bounds=(start - 0.5, start + 0.5), method="bounded")
    return np.exp(best.fun / 2) / len(X)


@pytest.mark.parametrize("G", [None, DIFFERENCES, COMPLETE_GRAPH], ids=["none", "chain", "graph"])
def test_the_linear_kernel_gives_the_linear_result(G, x64):
    X, U = points(0, 15)
    for c in (1e-3, 1.0, 30.0, 1e6):
        bound = jb.kernel_trace_bound(**grams(X, U), radius=2.0, c=c, operator=G)
        assert bound == pytest.approx(from_features(X, U if G is None else G @ U, 2.0, c), rel=1e-6)


def test_the_linear_kernel_agrees_with_trace_bound(x64):
    X, U = points(0, 15)
    linear = float(jb.trace_bound(X, jb.ball(2.0) & jb.smoothness(U, 3.0)))
    bound = jb.kernel_trace_bound(**grams(X, U), radius=2.0, c=3.0, operator=DIFFERENCES)
    assert bound == pytest.approx(linear, rel=1e-9)


@pytest.mark.parametrize("G", [None, COMPLETE_GRAPH], ids=["none", "graph"])
def test_float32_is_never_too_low_where_the_difference_cancels(G):
    for seed in range(60):
        X, U = points(seed, 2 + seed % 7)
        X, U = X * 10.0 ** (seed % 5 - 2), U + 30 * (seed % 3 == 0)
        radius, c = 10.0 ** (seed % 4), 10.0 ** -(seed % 9)
        # Half of the matrices are summed in float32 too.
        given = [rows.astype(np.float32 if seed % 2 else float) for rows in (X, U)]
        bound = jb.kernel_trace_bound(
            **grams(*given, dtype=np.float32), radius=radius, c=c, operator=G
        )
        truth = from_features(X, U if G is None else G @ U, radius, c)
        assert float(bound) >= truth, seed
        if seed % 3:
            assert bound <= 1.001 * truth + 0.01 * radius * np.linalg.norm(X) / N, seed


def test_a_gaussian_kernel_against_its_features_in_high_precision(x64):
    X, U = points(1, 2)
    both = np.vstack([X, U])
    with mpmath.workdps(60):
        K = mpmath.matrix(cdist(both, both, "sqeuclidean")).apply(lambda d: mpmath.exp(-d / 4))
        features = np.array(mpmath.cholesky(K).tolist(), float)
    for c in (1e-4, 1.0):
        truth = from_features(features[:N], features[N:], 5.0, c)
        for dtype, tolerance in ((float, 1e-6), (np.float32, 1e-2)):
            matrices = grams(X, U, lambda A, B: gaussian(A, B, 2.0), dtype)
            bound = jb.kernel_trace_bound(**matrices, radius=5.0, c=c)
            assert truth <= bound <= truth * (1 + tolerance)


def test_the_ball_alone_is_a_bound_and_not_an_equality():
    # The lecture prints "=". Two equal examples have a complexity of 0.5.
    assert jb.kernel_trace_bound(np.ones((2, 2)), 1.0) == pytest.approx(0.5**0.5)
    assert jb.kernel_trace_bound([1, 3, 5], 2.0) == pytest.approx(2)


def test_masked_rows_do_not_count(x64):
    X, U = points(2, 3)
    mask = np.arange(N) < 9
    matrices = grams(np.where(mask[:, None], X, np.nan), U)
    bound = jb.kernel_trace_bound(**matrices, radius=2.0, c=1.0, mask=mask)
    assert bound == pytest.approx(from_features(X[mask], U, 2.0, 1.0), rel=1e-6)


def test_zeros_have_finite_values_and_gradients():
    X, U = points(3, 15)
    bound = jax.jit(jax.value_and_grad(lambda arguments: jb.kernel_trace_bound(**arguments)))
    ball = np.linalg.norm(X) / N
    for arguments, expected in [
        ({**grams(X, U), "radius": 1.0, "c": 0.0}, from_features(X, U, 1.0, 1e-20)),
        ({**grams(X, U), "radius": 0.0, "c": 1.0}, 0),
        ({**grams(X, 0 * U), "radius": 1.0, "c": 0.0}, ball),
        ({**grams(0 * X, U), "radius": 1.0, "c": 1.0}, 0),
    ]:
        value, gradients = bound(arguments)
        assert value == pytest.approx(expected, rel=1e-3)
        # The bound grows like √c, so its slope at 0 may be +∞.
        assert gradients.pop("c") >= 0
        assert all(np.isfinite(leaf).all() for leaf in gradients.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K_XX": np.ones((N, 3))}, "K_XX must be square"),
        ({"K_XX": -np.ones(N)}, "diagonal of K_XX must be finite and at least 0"),
        ({"K_XU": np.ones((M, N))}, r"K_XU must have shape \(20, 12\)"),
        ({"K_UU": np.ones((M, 2))}, "K_UU must be square"),
        ({"operator": np.ones((2, 3))}, "operator needs one column"),
        ({"c": None}, "Pass c"),
        ({"K_XU": gaussian(*points(4, 2), width=3.0)}, "one positive semidefinite kernel"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {**grams(*points(4, 2), gaussian), "radius": 1.0, "c": 0.01}
    with pytest.raises((ValueError, TypeError), match=message):
        jb.kernel_trace_bound(**{**good, **change})


def test_half_precision_matrices_keep_their_rounding():
    # x·x rounds to 1, as if x were u. But f = ±e₂ meets the knowledge, and has f(x) = ±0.015.
    x, u = np.array([[1, 0.015]]), np.array([[1.0, 0]])
    grams = {"K_XX": x @ x.T, "K_XU": x @ u.T, "K_UU": u @ u.T}
    halves = {name: matrix.astype(np.float16) for name, matrix in grams.items()}
    assert 0.015 <= jb.kernel_trace_bound(**halves, radius=1.0, c=0.0) < 0.2


@pytest.mark.parametrize("length", [1e-4, 2.9e-4, 1.0002])
def test_half_precision_entries_that_round_down(length):
    # The squares become 0, 71% of themselves, and 1. With this c, f = ±e₁ meets the knowledge.
    halves = grams(np.array([[length, 0]]), np.array([[length, 0]]), dtype=np.float16)
    assert length <= jb.kernel_trace_bound(halves["K_XX"], 1.0) <= length + 1e-3
    assert length <= jb.kernel_trace_bound(**halves, radius=1.0, c=length**2) <= length + 1e-3
    assert length / 2 <= jb.kernel_trace_bound(**halves, radius=1.0, c=length**2 / 4)


def test_a_frame_of_half_precision_gets_the_allowance_of_its_array():
    arrays = grams(*points(0, 2), dtype=np.float16)
    frames = {name: pd.DataFrame(K) for name, K in arrays.items()}
    first, second = (jb.kernel_trace_bound(radius=1.0, c=1e-6, **K) for K in (arrays, frames))
    assert first == second
