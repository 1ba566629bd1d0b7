"""The general solver against Clarabel, on classes with a ball."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import jaxbounds as jb
from benchmarks.classes import draws_of, real_rows, standardized
from benchmarks.cvxpy_peer import support_solver
from jaxbounds._numerics.precision import in_float64
from tests.solvers.mixtures import KINDS, P, assembled, cast, mixture

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

RNG = np.random.default_rng(0)
U, V = RNG.normal(size=(200, P)), RNG.normal(size=(8, P))
INSIDE, EYE = RNG.normal(size=P) / 8, np.eye(P)
CYCLE = np.round(8 * U[:5]) - np.round(8 * np.roll(U[:5], 1, axis=0))

# Each has no interior, or is untidy in another way.
UNTIDY = {
    "energy at 0": {"energy": (U[:5], 0.0), "halfspaces": (U[5:25], 1.0)},
    "ellipsoid at 0": {"ellipsoid": (EYE[:3] + EYE[1:4], 0.0)},
    "must-links at 0": {"bounded": (U[:8], [0, 0, 0, 1, 1, 1, 1, 1])},
    "sparse labels at 0": {"sparse": (U[:5], 0.0)},
    "power at 0": {"power": (U[:5], 0.0)},
    "a cycle in a poset": {"halfspaces": (np.vstack([CYCLE, U[5:12]]), 0.0)},
    "opposite rows": {"halfspaces": (np.vstack([U[:3], -U[:3]]), [0.5, -1, 0, -0.5, 1, 0])},
    "fixed coefficients": {"halfspaces": (np.vstack([EYE[:2], -EYE[:4]]), [0.5, 0, -0.5, 0, 0, 0])},
    "a repeated row and its opposite": {"halfspaces": (U[[0] * 24] * np.c_[[1] * 23 + [-1]], 0.0)},
    "a row against a must-link": {"bounded": (U[0], 1.0), "halfspaces": (U[0], -1.0)},
    "zero, repeated and absent rows": {
        "halfspaces": (np.vstack([U[:4], U[:4], 0 * U[:2]]), [0, 1, -1, np.inf] * 2 + [0, 1])
    },
    "far from 0": {"halfspaces": (U[:24], U[:24] @ (3 * INSIDE) + 0.05)},
    "cones without noise": {"robust": (np.vstack([U[:3], -U[:1]]), 0.0)},
    "a pointed cone": {"robust": (U[:5], 0.0), "noise": 0.5},
    "a constant that never binds": {"bounded": (U[:8], 1e30), "halfspaces": (U[8:20], 0.0)},
}
GENERATED = [[kind] for kind in KINDS] + [KINDS, KINDS[::2], KINDS[1::2]]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param == np.float64):
        yield request.param


def solved(F, V, dtype, **options):
    return jax.device_get(jb.support(cast(F, dtype), V.astype(dtype), **options))


def check(result, F, V, truth):
    """lower ≤ truth ≤ upper in every draw, and lower is the value of a point of the class."""
    single = result.upper.dtype == np.float32
    slack = (1e-5 if single else 1e-7) * np.abs(truth).max()
    assert (result.upper[: len(truth)] >= truth - slack).all()
    assert (result.lower[: len(truth)] <= truth + slack).all()
    assert np.allclose(result.lower, (V * result.beta).sum(1), rtol=1e-5, atol=slack)
    with jax.enable_x64(True):
        for beta in result.beta.astype(float):
            for term in in_float64(F).terms:
                size = term.size(P) * np.linalg.norm(beta)
                size = size**2 if term.squared else size
                assert (
                    term.left_side(beta) - term.constant <= (1e-6 if single else 1e-14) * size
                ).all()


@functools.cache
def case(name):
    """A class whose numbers are exact in float32, and its values by Clarabel."""
    if name in UNTIDY:
        F = assembled(2.0, **UNTIDY[name])
    else:
        F = mixture(np.random.default_rng(name), U, GENERATED[name])
    F = cast(F, np.float32)
    return F, support_solver(F, P)(V)


@pytest.mark.parametrize("name", [*range(len(GENERATED)), *UNTIDY])
def test_bounds_hold_after_any_number_of_steps_and_then_close(name, dtype):
    F, truth = case(name)
    for steps in (1, 3, 10, 50):
        result = solved(F, V, dtype, max_steps=steps)
        check(result, F, V, truth)
        gap = (result.upper - result.lower) / np.abs(result.upper)
        assert (gap[result.converged] <= 1.1e-3).all()
        assert steps > 1 or not result.converged.all()
    assert result.converged.all()


def test_random_mixtures_on_real_rows(data_folder, dtype):
    raw = real_rows(data_folder, "spambase")[0][:, -P:]
    tables = [raw, standardized(raw)]
    tables += [real_rows(data_folder, name)[0][:, :P] for name in ("sonar", "ionosphere")]
    closed = 0
    for seed in range(100):
        rows = tables[seed % 4]
        F, draws = mixture(np.random.default_rng(seed), rows), draws_of(rows[:100], len(V), seed)
        F, draws = cast(F, dtype), draws.astype(dtype)
        result = solved(F, draws, dtype)
        closed += (result.upper - result.lower).mean() <= 1e-3 * np.abs(result.upper).mean()
        if dtype == np.float32:
            with jax.enable_x64(True):
                exact = solved(F, draws, np.float64, tol=1e-6)
            assert (result.upper >= exact.lower).all()
            assert (result.lower <= exact.upper).all()
        elif seed % 5 == 0:
            check(result, F, draws, support_solver(F, P)(draws[:2]))
    assert closed == 100


@pytest.mark.parametrize(
    "parts",
    [
        {"halfspaces": (np.vstack([EYE, -np.ones(P)]), 0.0)},
        {"robust": (np.vstack([U[0], -U[0]]), 0.0), "noise": 0.1},
        {"energy": (U[:24], 0.0)},
        {"radius": 0.0},
    ],
    ids=["half-spaces", "cones", "energy", "radius"],
)
def test_a_class_of_the_single_point_0(parts, dtype):
    result = solved(assembled(**{"radius": 1.0, **parts}), V, dtype)
    assert result.converged.all()
    assert (result.lower == 0).all()
    assert ((result.upper >= 0) & (result.upper < 1e-9)).all()


@pytest.mark.parametrize(
    "parts",
    [
        {"halfspaces": (EYE[0], -1.0001)},
        {"halfspaces": (np.vstack([U[0], -U[0]]), [1.0, -1.001])},
        {"halfspaces": (0 * U[0], -1e-9)},
        {"halfspaces": (U[0], -1.0), "sparse": (U[:3], 0.9)},
        {"halfspaces": (U[0], -0.1), "energy": (U[:3], 0.0)},
        {"robust": (EYE[0], -0.01), "noise": 1.0},
    ],
)
def test_an_empty_class_is_named(parts, dtype):
    with pytest.raises(ValueError, match="F is empty"):
        solved(assembled(1.0, **parts), V, dtype)


def test_a_class_that_only_touches_its_ball_keeps_valid_bounds(dtype):
    result = solved(assembled(1.0, halfspaces=(EYE[0], -1.0)), V, dtype)
    assert (result.upper >= -V[:, 0]).all()
    assert (result.lower <= -V[:, 0] + 1e-4 * np.abs(V[:, 0])).all()


@pytest.mark.parametrize(("length", "rows", "direction"), [(1e-12, 1e12, 1e-9), (1e12, 1e-12, 1e9)])
def test_units_change_nothing(length, rows, direction):
    def scaled(length, rows):
        parts = {kind: (U[8 * k : 8 * k + 8] * rows, 1.0) for k, kind in enumerate(KINDS)}
        return assembled(length, noise=0.1 * rows, **parts)

    plain, result = (
        solved(scaled(1, 1), V, np.float32),
        solved(scaled(length, rows), direction * V, np.float32),
    )
    assert result.converged.all()
    assert np.allclose(result.upper / length / direction, plain.upper, rtol=2e-3)


def test_draws_are_independent_and_0_gives_0(dtype):
    F, _ = case(7)
    others = np.vstack([V[:1], 0 * V[:1], 100 * V[2:]])
    first, second = solved(F, V, dtype), solved(F, others, dtype)
    assert first.upper[0] == second.upper[0]
    assert (second.upper[1], second.lower[1], second.converged[1]) == (0, 0, True)


def test_the_units_of_the_columns_do_not_matter_without_a_ball():
    truth = support_solver(jb.bounded_labels(U[:24], 1.0), P)(V)
    for exponent in (0, 33, 60):
        units = 2 ** np.linspace(-exponent, exponent, P).round()
        result = solved(jb.bounded_labels(U[:24] * units, 1.0), V * units, np.float32)
        assert result.converged.all()
        assert (truth <= result.upper).all() and (result.upper <= 1.002 * truth).all()


def test_the_roundings_of_a_repeated_row_do_not_lower_the_value():
    rng = np.random.default_rng(0)
    draws = np.float32(rng.normal(size=(64, 4))).astype(float)
    length = np.linalg.norm(draws, axis=1)
    for height in (0, -0.875, 0.25) * 2:
        a = np.float32(rng.uniform(0.5, 2, 4)).astype(float)
        d = float(np.float32(height * np.linalg.norm(a)))
        along, height = draws @ a / np.linalg.norm(a), d / np.linalg.norm(a)
        on_rim = along * height + np.sqrt((length**2 - along**2) * (1 - height**2))
        F = jb.ball(1.0) & jb.halfspaces(np.tile(a, (3000, 1)), d)
        upper = solved(F, draws, np.float32, tol=1e-7).upper
        assert (upper >= np.where(along <= height * length, length, on_rim)).all()


ROWS = {
    "plain": U,
    "repeated entries": np.sign(U[np.arange(200) % 7]) * 0.1,
    "offset": U + 1e3,
    "graded": U * np.logspace(-2, 2, P),
}


@functools.cache
def awkward_case(rows, kind):
    F = cast(mixture(np.random.default_rng(0), ROWS[rows], [kind]), np.float32)
    draws = np.float32(draws_of(ROWS[rows], len(V)))
    return F, draws, support_solver(F, P)(draws[:3])


def rescaled(F, length, rows):
    """The class of 2^length·β, with matrices 2^rows times as large. None if floats lose bits."""
    terms = []
    for term in cast(F, float).terms:
        is_used = any(leaf.any() for leaf in jax.tree.leaves(term) if leaf.ndim == 2)
        matrix = rows * is_used * (2 if term.name == "ellipsoid" else 1)
        constant = (length + rows * is_used) * (2 if term.squared else 1)
        scaled = jax.tree.map(lambda leaf, e=matrix: np.ldexp(leaf, e), term)
        terms.append(scaled.with_constant(np.ldexp(term.constant, constant)))
    sizes = np.abs(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(terms)]))
    fits = ((sizes == 0) | ((sizes > 2.0**-126) & (sizes < 2.0**127))).all()
    return jb.LinearClass(tuple(terms)) if fits else None


@settings(max_examples=300)
@example(case=("offset", "bounded"), exponents=(-120, 0, 55), mixed=False)
@given(
    case=st.sampled_from([(rows, kind) for rows in ROWS for kind in KINDS]),
    exponents=st.tuples(*[st.sampled_from([0, -120, -100, -55, 55, 100, 110])] * 3),
    mixed=st.booleans(),
)
def test_awkward_numbers_leave_the_bounds_valid(case, exponents, mixed):
    (F, draws, truth), (length, rows, direction) = awkward_case(*case), exponents
    fitting = [G for k in (rows, 0, -length) if (G := rescaled(F, length, k)) is not None]
    assume(fitting and abs(length + direction) <= 110)
    assume(np.frexp(draws)[1].min() + direction > -126)
    # A float32 class meets float64 directions.
    with jax.enable_x64(mixed):
        draws = np.ldexp(draws, direction).astype(float if mixed else np.float32)
        result = jax.device_get(jb.support(cast(fitting[0], np.float32), draws))
    upper = np.ldexp(np.float64(result.upper[:3]), -length - direction)
    assert (upper >= truth - 1e-4 * np.abs(truth).max()).all()
    assert np.median(upper / truth) < 1.1
    lower = np.ldexp(np.float64(result.lower[:3]), -length - direction)
    assert (lower <= truth + 1e-4 * np.abs(truth).max()).all() and np.median(lower / truth) > 0.9
    # Below this, entries of β are too small for float32.
    if length >= -100:
        beta = np.float64(result.beta)
        with jax.enable_x64(True):
            assert (jax.vmap(cast(F, float).violation)(np.ldexp(beta, -length)) <= 1e-9).all()
        assert np.allclose(result.lower, (draws * beta).sum(1), rtol=1e-3, atol=0)


def nearly_singular(seed):
    """A float32 matrix with eigenvalues at and just above its rounding, and its exact ones."""
    rng = np.random.default_rng(seed)
    Q, small = np.linalg.qr(rng.normal(size=(P, P)))[0], 10 ** rng.uniform(-6.5, -4.5)
    A = np.float32((Q.T * np.r_[np.ones(P - 6), np.repeat([small, 0], 3) + 6e-8]) @ Q)
    A = (A + A.T) / 2
    return A, *np.linalg.eigh(A.astype(float))


def test_the_flattest_axis_of_a_nearly_singular_ellipsoid_stays_in_the_class():
    terms = list(assembled(1.0).terms)
    for seed in range(100):
        A, values, vectors = nearly_singular(seed)
        (terms[2],) = jb.ellipsoid(A, 1.01 * values[0]).terms
        result = solved(jb.LinearClass(tuple(terms)), np.tile(vectors[:, 0], (8, 1)), np.float32)
        assert result.upper[0] >= 1
