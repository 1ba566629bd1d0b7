"""A class holds the numbers that it was given: not their rounding, and not their underflow."""

import itertools

import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests.classes.test_classes import PAIRS, WEIGHTS, U

STEPS = np.random.default_rng(2).integers(-99, 100, size=(5, 3))
SECOND_DIFFERENCES = np.diff(np.eye(5, dtype=int), 2, axis=0)
PAIRED = STEPS[PAIRS[:, 0]] - STEPS[PAIRS[:, 1]]
DERIVED = {
    "poset": (lambda U: jb.poset(U, PAIRS), PAIRED),
    "must_link": (lambda U: jb.must_link(U, PAIRS, 1.0), PAIRED),
    "smoothness": (lambda U: jb.smoothness(U, 1.0), -np.diff(STEPS, axis=0)),
    "operator": (lambda U: jb.smoothness(U, 1.0, SECOND_DIFFERENCES), SECOND_DIFFERENCES @ STEPS),
    "graph": (
        lambda U: jb.graph_smoothness(U, PAIRS, 1.0, WEIGHTS),
        PAIRED * WEIGHTS[:, None] ** 0.5,
    ),
}


@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
@pytest.mark.parametrize("name", DERIVED)
def test_an_offset_of_the_rows_cancels_exactly(name, wide):
    make, rows = DERIVED[name]
    with jax.enable_x64(wide):
        for offset in (1e9, 1_700_000_000, 1_700_000_000_000_000_000, np.array([0, 1e5, -1e12])):
            np.testing.assert_allclose(make(STEPS + offset).terms[0].matrix, rows, rtol=2e-7)


def test_it_cancels_next_to_traced_pairs_weights_and_operators_too():
    @jax.jit
    def matrices(pairs, weights, operator, rows):
        F = jb.poset(STEPS + 1e9, pairs) & jb.graph_smoothness(STEPS + 1e9, PAIRS, 1.0, weights)
        F &= jb.smoothness(STEPS + 1e9, 1.0, operator) & jb.smoothness(rows, 1.0, operator)
        return [term.matrix for term in F.terms]

    found = matrices(PAIRS, WEIGHTS, SECOND_DIFFERENCES, STEPS + 1.6e7)
    for matrix, name in zip(found, ("poset", "graph", "operator", "operator"), strict=True):
        np.testing.assert_allclose(matrix, DERIVED[name][1], rtol=2e-7)


def test_a_large_skew_part_and_a_far_graph_lose_nothing():
    A = np.eye(2) + 0.5 + 1e9 * np.array([[0, 1], [-1, 0]])
    np.testing.assert_array_equal(jb.ellipsoid(A).terms[0].matrix, np.eye(2) + 0.5)
    for near, far in zip(
        jb.knn_graph(STEPS, 2, 0.1), jb.knn_graph(STEPS + 1e12, 2, 0.1), strict=True
    ):
        np.testing.assert_allclose(far, near, rtol=1e-5)


def test_float32_differences_and_float64_rows_survive_a_callers_jit():
    read = jax.jit(lambda F: F)
    rounded, (i, j) = np.float32(U), PAIRS.T
    exact = np.float64(rounded[i]) - rounded[j]
    assert (exact != np.float32(exact)).any()
    np.testing.assert_array_equal(read(jb.poset(rounded, PAIRS)).terms[0].matrix, exact)
    np.testing.assert_allclose(read(jb.energy(U, 1.0)).terms[0].matrix, U, rtol=2.0**-48)


@pytest.mark.parametrize("offset", [0, 1, 3, 10, 30, 1e3, 1e6])
@pytest.mark.parametrize("wide", [False, True], ids=["float32", "then x64"])
def test_rounding_does_not_pose_as_rank(offset, wide):
    # (1, 1, −1) is free. The third column is the exact sum of the others.
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = np.round((rng.normal(size=(5, 2)) + offset) * 2**30) / 2**30
        F = jb.ball(1.0) & jb.smoothness(np.column_stack([rows, rows.sum(1)]), 0.0)
        X = rng.normal(size=(5, 3))
        signs = np.array(list(itertools.product([-1, 1], repeat=5)))
        width = np.linalg.norm(X @ [1, 1, -1]) / 3**0.5 / 5
        with jax.enable_x64(wide):
            bound = float(jb.trace_bound(X, F))
        assert np.abs(signs @ X @ [1, 1, -1]).mean() / 3**0.5 / 5 <= width * (1 - 1e-4) <= bound


def test_the_widest_input_sets_the_type():
    with jax.enable_x64(True):
        for X, rows, dtype in (
            (U, np.float32(U), float),
            (np.float32(U), np.float32(U), np.float32),
        ):
            F = jb.ball(1.0) & jb.smoothness(rows, 1.0) & jb.smoothness(rows, 1.0, np.float32(U.T))
            assert jax.eval_shape(jb.trace_bound, X, F).dtype == dtype


BALL = jb.ball(1.0)
UNDERFLOWS = {
    "c holds 2.5e-41": lambda: jb.energy(1e-20 * U, 0.25e-40),
    "c holds 1e-60": lambda: jb.must_link(U, PAIRS, [1.0, 0.0, 1e-60, 1.0]),
    "radius holds": lambda: jb.ball(1e-39),
    "upper holds": lambda: jb.coefficient_bounds(0.0, [1e-50, 1.0]),
    "values holds": lambda: BALL.with_constants([1e-40]),
    "U holds": lambda: jb.energy(1e-38 * U, 1.0),
    "X holds": lambda: jb.l1_ball_bound(1e-50 * U, 1e30),
    "values holds .*e-5": lambda: jb.finite_class_bound(1e-50 * U, mask=U[:, 0] > 0),
    "differences of U holds": lambda: jb.smoothness(1e-30 + 1e-40 * U, 1.0),
    "weighted differences": lambda: jb.graph_smoothness(U, PAIRS, 1.0, 1e-90),
    "diagonal of K_XX holds": lambda: jb.kernel_trace_bound([1e-50], 1e30),
    "constant of energy is out": lambda: jb.relative(BALL & jb.energy(1e-20 * U[1:], 0.25)),
    "decay = 2 makes the weights underflow": lambda: jb.knn_graph(STEPS, 2, decay=2.0),
}


@pytest.mark.parametrize("message", UNDERFLOWS)
def test_what_would_be_read_as_zero_is_refused(message):
    with pytest.raises(ValueError, match=message):
        UNDERFLOWS[message]()


def test_a_traced_constant_that_underflows_gives_nan():
    def constants(c, scale):
        return jb.relative(BALL & jb.energy(scale * U, c)).constants[1]

    c, scale = np.float32([[1e-40, 1], [1, 1e-22], [0, 1e-22], [1, 0], [1e-30, 1]]).T
    assert np.isnan(jax.jit(jax.vmap(constants))(c, scale)).tolist() == [1, 1, 0, 0, 0]


def test_small_numbers_that_the_floats_hold_are_kept():
    rows = jb.graph_smoothness(STEPS, PAIRS, 1.0, 1e-60).terms[0].matrix
    np.testing.assert_allclose(rows, 1e-30 * PAIRED, rtol=2e-7)
    moved = jb.must_link(U, PAIRS, [1.0, 0.0, 1e-20, 1.0]).with_constants([1e-20])
    assert (moved.terms[0].constant > 0).tolist() == [True, False, True, True]
    # Each square underflows, and their sum does not.
    F = jb.energy(np.eye(3), 1.2e-38)
    assert F.around(np.full(3, 1e-19)).constants[0] == pytest.approx(3e-38, rel=1e-5, abs=0)
    assert jb.energy(np.eye(3), 1e-35).around(np.zeros(3)).constants[0] > 0


def test_a_few_roundings_count_where_the_differences_are_nearly_dependent():
    rng, x = np.random.default_rng(0), np.array([1.0, -1.0])
    for _ in range(100):
        starts = rng.uniform(4, 7, (2, 2))
        ends = starts + 1.01 + 3e-5 * rng.normal(size=(2, 2))
        F = jb.graph_smoothness(np.vstack([starts, ends]), [[2, 0], [3, 1]], 1e-12)
        truth = 1e-6 * np.linalg.norm(np.linalg.solve((ends - starts).T, x))
        assert jb.trace_bound(x[None], F) >= truth * (1 - 1e-4)


def test_a_direction_counts_whose_entry_of_the_inverse_underflows():
    # Along the first axis β reaches 1/1.8e19, and x is 1e19.
    X = np.diag([1e19] + [1e-3] * 11)
    F = jb.energy(np.diag([1.8e19] + [2.0] * 6 + [0.5] * 5), 1.0) & BALL
    assert 1 <= jb.trace_bound(X, F) * 12 * 1.8 < 1.01


def test_a_float64_end_keeps_its_digits_beside_a_traced_one():
    # Float32 rounds the upper end to 1e6.
    def excess(lower):
        F = jb.coefficient_bounds(lower, [1e6 + 0.02, np.inf])
        return F.violation([1e6 + 0.01, 1e6]), F.violation([1e6 + 0.03, 1e6])

    assert np.array(jax.jit(excess)(1e6)) == pytest.approx([0, 0.01], rel=1e-5)


def test_new_constants_keep_their_digits():
    F = (BALL & jb.bounded_labels(U[:2], [1.0, 0.5])).with_constants([0.7, 0.1])
    assert np.hstack([term.constant for term in F.terms]).tolist() == [0.7, 0.1, 0.05]


def test_a_zero_has_its_slope_as_a_multiple_and_as_a_weight(x64):
    def excess(weight):
        return jb.graph_smoothness(STEPS, PAIRS, 0.0, WEIGHTS + weight).violation(np.ones(3))

    assert jax.grad(excess)(0.0) == pytest.approx(np.square(PAIRED.sum(1)).sum())
    assert jax.grad(lambda c: jb.relative(jb.bounded_labels(U, c), 1.0).constants[0])(0.0) > 1e9


def test_a_relative_row_that_float32_reads_as_zero_never_becomes_an_equality():
    def absolute(radius):
        return jb.relative(jb.bounded_labels([[1, 0], [0, 1e-50]], 2.0), radius).terms[0].constant

    np.testing.assert_allclose(absolute(1e20), [1e20, 1e-30], rtol=1e-6)
    with pytest.raises(ValueError, match="out of the range of float32"):
        absolute(1.0)


def test_float32_differences_out_of_range_are_refused():
    with pytest.raises(ValueError, match="differences of U holds 5e-39"):
        jb.must_link(np.float32([[1, 1e-37], [1, 1.05e-37]]), [[0, 1]], 1.0)
    with pytest.raises(ValueError, match="differences of U must be finite"):
        jb.must_link(np.float32([[3e38], [-3e38]]), [[0, 1]], 1.0)
    with pytest.raises(ValueError, match="Aᵀ must be finite"):
        jb.ellipsoid(np.float32([[3e38]]))


def test_a_python_end_beside_a_float32_one_keeps_its_digits(x64):
    def excess(lower, upper, beta):
        return jb.coefficient_bounds(np.float32([lower]), upper).violation([beta])

    assert excess(0, 1e-50, 1.0) == 1
    assert excess(0, 1e50, 3e50) == pytest.approx(2e50)
    assert jax.jit(lambda upper: excess(1e6, upper, 1e6 + 2**-6))(1e6 + 2**-7) == 2**-7
