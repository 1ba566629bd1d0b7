import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import jaxbounds as jb

RANDOM = np.random.default_rng(0)
P, PAIRS, GAMMA = 6, np.array([[0, 1], [2, 3], [4, 5]]), np.array([0.5, 2.0, 3.0])
U, X = RANDOM.normal(size=(8, P)), RANDOM.normal(size=(20, P))
Y = X[:, :2] + 0.5 * RANDOM.normal(size=(20, 2)) + 1
LIMITS = np.array([0.5, 1.0, 2.0])
F = jb.ball(2.0) & jb.energy(U, 3.0) & jb.must_link(U, PAIRS, LIMITS)
LINKS = (U[PAIRS[:, 0]] - U[PAIRS[:, 1]]) / LIMITS[:, None]


def least_squares(X, Y, gamma):
    """β with b as its last row. Each penalty is rows of the design, whose labels are 0."""
    roots = np.eye(P) / 2, U / 3**0.5, LINKS / 3**0.5
    penalty = np.vstack([weight**0.5 * root for weight, root in zip(gamma, roots, strict=True)])
    design = np.block(
        [[X, np.ones((len(X), 1))], [penalty, np.zeros((len(penalty), 1))], [np.zeros(P), 1]]
    )
    return np.linalg.lstsq(design, np.pad(Y, ((0, len(design) - len(Y)), (0, 0))))[0]


def refitted_residuals(X, Y, gamma):
    fits = [least_squares(np.delete(X, i, 0), np.delete(Y, i, 0), gamma) for i in range(len(X))]
    return Y - [np.append(row, 1) @ fit for row, fit in zip(X, fits, strict=True)]


@pytest.mark.parametrize("n", [4, 20])
def test_matches_refitting_without_each_row_and_ignores_masked_rows(n):
    mask = np.arange(20) < n
    spoiled = [np.where(mask[:, None], array, np.nan) for array in (X, Y)]
    model = jb.ridge(*spoiled, F, GAMMA, mask=mask)
    expected = least_squares(X[:n], Y[:n], GAMMA)
    hat = np.column_stack([X[:n], np.ones(n)]) @ least_squares(X[:n], np.eye(n), GAMMA)
    np.testing.assert_allclose(np.vstack([model.beta, model.intercept]), expected, rtol=1e-5)
    np.testing.assert_allclose(model.residuals[:n], refitted_residuals(X[:n], Y[:n], GAMMA), 1e-5)
    np.testing.assert_allclose(model.effective_dimension, np.trace(hat), rtol=1e-5)
    assert not model.residuals[n:].any()


def test_the_learned_gamma_minimizes_the_refitted_error_with_its_prior():
    def objective(log_gamma):
        squares = np.square(refitted_residuals(X, Y, np.exp(log_gamma))).sum()
        return Y.size / 2 * np.log(squares) + np.log1p((log_gamma / 2) ** 2).sum()

    best = minimize(objective, np.zeros(3)).x
    np.testing.assert_allclose(np.log(jb.ridge(X, Y, F).gamma), best, atol=1e-3)


@pytest.mark.slow
def test_a_sweep_of_real_labels_pads_its_rows_without_changing_a_fit():
    def size(X, y, mask=None):
        return jb.ridge(X, y, F, mask=mask).effective_dimension

    cases = [{"X": X[:n], "y": Y[:n, 0]} for n in (5, 20)]
    swept = jb.sweep(size, cases)
    np.testing.assert_allclose(np.ravel(swept), [size(**case) for case in cases], rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Y, F & jb.poset(U, PAIRS)), "cannot use poset"),
        ((Y, jb.sparse_labels(U, 1.0)), "cannot use sparse_labels"),
        ((Y, jb.ball(1.0, q=1)), "cannot use ball"),
        ((Y, jb.label_product(U, PAIRS, 1.0)), "cannot use label_product"),
        ((Y, jb.must_link(U, PAIRS, [1.0, 0.0, 1.0])), "must_link with a constant of 0"),
        ((Y, F, [1.0, 1.0]), "one weight for each of F's 3 terms"),
        ((Y, F, [1.0, 0.0, 1.0]), "gamma must be finite and above 0"),
        ((Y[:3], F), "Y needs labels for each of X's 20 rows"),
        ((Y * np.nan, F), "Y must be finite"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jb.ridge(X, *arguments)


def test_a_fit_that_is_not_unique_is_refused_or_nan():
    loose = jb.energy(U[:2], 1.0)
    # With 4 rows the fit is unique, but none without one of them is.
    for mask in np.arange(20) < 3, np.arange(20) < 4:
        with pytest.raises(ValueError, match="ball"):
            jb.ridge(X, Y, loose, [1.0], mask=mask)
        assert np.isnan(jax.jit(jb.ridge)(X, Y, loose, np.ones(1), mask=mask).beta).all()


def test_labels_beyond_float32_are_refused():
    with pytest.raises(ValueError, match="Y must be finite in float32"):
        jb.ridge(X, 1e50 * Y, F)


def test_labels_of_zero_have_finite_slopes_at_a_learned_gamma():
    rows = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)

    def total(X):
        return jb.ridge(X, np.zeros(6, np.float32), jb.ball(1.0)).beta.sum()

    np.testing.assert_array_equal(jax.grad(total)(rows), 0)
