"""Second derivatives of the trace bound, and derivatives of the best γ and of `Support.beta`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special

import jaxbounds as jb
from tests import oracles

N, STEP = 7, 1e-5


def data(p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(N, p)), rng.normal(size=(6, p))


class Family:
    """X and the class move with t: X along one direction, U along another, and each constant."""

    def __init__(self, p, links, round_axes=False):
        (self.X, self.U), (self.dX, self.dU), self.links = data(p), data(p, 1), links
        if round_axes:
            self.U = np.eye(6, p) * [[1], [1], [1], [3], [3], [3]]

    def parts(self, t):
        return self.X + t[0] * self.dX, self.U + t[1] * self.dU

    def ours(self, t):
        X, U = self.parts(t)
        F = jb.ball(t[2]) & jb.energy(U, t[3])
        return X, F & jb.bounded_labels(U[: self.links], t[4]) if self.links else F

    def matrices(self, t):
        """Each A_k, and its derivative in each t_i."""
        U, dU, zero = self.parts(t)[1], self.dU, np.zeros((self.X.shape[1],) * 2)
        ball, energy = np.eye(len(zero)) / t[2] ** 2, U.T @ U / t[3]
        A, dA = [ball, energy], [[zero, zero, -2 * ball / t[2], zero, zero]]
        dA.append([zero, (U.T @ dU + dU.T @ U) / t[3], zero, -energy / t[3], zero])
        for u, du in zip(U[: self.links], dU, strict=False):
            A.append(np.outer(u, u) / t[4] ** 2)
            dA.append([zero, 2 * oracles.outer(u, du) / t[4] ** 2, zero, zero, -2 * A[-1] / t[4]])
        return np.array(A), np.array(dA)

    def slopes(self, t, gamma):
        """The objective, and its gradients in t and in γ."""
        X, (A, dA) = self.parts(t)[0], self.matrices(t)
        V = np.linalg.solve(np.tensordot(gamma, A, 1), X.T).T
        in_t = -np.einsum("k,kiab,ab->i", gamma, dA, V.T @ V)
        in_t[0] = 2 * (V * self.dX).sum()
        return (V * X).sum(), in_t, -np.einsum("kab,ab->k", A, V.T @ V)

    def best(self, t, active):
        """The γ on this face at which the slopes agree, after checking that it is the best."""

        def on_face(logs):
            gamma = np.zeros(2 + self.links)
            gamma[active] = scipy.special.softmax(np.append(logs, 0))
            return gamma

        def imbalance(logs):
            return np.diff(np.log(-self.slopes(t, on_face(logs))[2][active]))

        logs = np.zeros(len(active) - 1)
        gamma = on_face(scipy.optimize.fsolve(imbalance, logs, xtol=1e-11) if len(logs) else logs)
        value, _, in_gamma = self.slopes(t, gamma)
        assert (-in_gamma <= value * (1 + 1e-10)).all()
        return gamma

    def gradient(self, t, active):
        value, in_t, _ = self.slopes(t, self.best(t, active))
        return in_t / (2 * N * np.sqrt(value))


def differences(function, t):
    steps = STEP * np.eye(len(t))
    return np.stack([function(t + h) - function(t - h) for h in steps], -1) / (2 * STEP)


def assert_close(got, expected, tolerance):
    np.testing.assert_allclose(got, expected, atol=tolerance * abs(expected).max() + 1e-9)


@functools.cache
def second_order(p, links):
    """Reverse over reverse for one class, since that is the mode that must transpose."""

    def of_arrays(t, U):
        family = Family(p, links)
        family.U = U
        gradient = jax.grad(lambda t: jb.trace_bound(*family.ours(t)))
        outer = jax.jacrev if links else jax.jacfwd
        return outer(gradient)(t), outer(lambda t: jb.optimal_gamma(*family.ours(t)))(t)

    return jax.jit(of_arrays)


BEST = {
    "both active": (Family(5, 0), [0, 0, 1, 2, 1], [0, 1]),
    "repeated eigenvalues": (Family(5, 0, round_axes=True), [0, 0, 1, 2, 1], [0, 1]),
    "only the ball": (Family(5, 0), [0, 0, 1, 100, 1], [0]),
    "only the energy": (Family(5, 0), [0, 0, 30, 1, 1], [1]),
    "a face of many": (Family(5, 3), [0, 0, 1, 100, 0.3], [0, 2, 3, 4]),
    "a subspace": (Family(130, 0), [0, 0, 1, 0.3, 1], [0, 1]),
}


@pytest.mark.parametrize("name", BEST)
@pytest.mark.slow
def test_hessian_at_the_best_gamma_and_the_derivative_of_gamma(name, x64):
    family, t, active = BEST[name]
    t = np.float64(t)
    hessian, moved = second_order(family.X.shape[1], family.links)(t, family.U)
    assert_close(hessian, differences(lambda t: family.gradient(t, active), t), 1e-5)
    assert_close(moved, differences(lambda t: family.best(t, active), t), 1e-5)


def test_hessian_at_a_given_gamma_and_newtons_method(x64):
    def objective(x, U):
        family = Family(5, 0)
        family.U = U
        return jb.trace_objective(*family.ours(x[:5]), x[5])

    both = jax.jit(lambda x, U: (jax.grad(objective)(x, U), jax.hessian(objective)(x, U)))
    for family in (Family(5, 0, round_axes=True), Family(5, 0)):

        def gradient(x, family=family):
            _, in_t, in_gamma = family.slopes(x[:5], np.array([x[5], 1 - x[5]]))
            return np.append(in_t, in_gamma[0] - in_gamma[1])

        for gamma in (0.0, 1.0, 0.4):
            x = np.array([0, 0, 1, 2, 1, gamma])
            assert_close(both(x, family.U)[1], differences(gradient, x), 1e-6)
    for _ in range(6):
        slope, curvature = jax.device_get(both(x, family.U))
        x[5] -= slope[5] / curvature[5, 5]
    assert x[5] == pytest.approx(family.best(x[:5], [0, 1])[0], rel=1e-9)


@pytest.mark.slow
def test_at_a_pole(x64):
    """Both constraints are tight, so β² = (4 + c, 4 − c)/8, and γ stays where A_γ is singular."""

    def results(c):
        F, x = jb.ball(1.0) & jb.quadratic(np.diag([4.0, -4.0]), c), np.array([[1.0, 0.0]])
        slope = jax.grad(lambda c: jb.trace_bound(x, F.with_constants(jnp.stack([1.0, c]))))(c)
        return jnp.hstack([slope, jb.optimal_gamma(x, F)[0], jnp.abs(jb.support(F, x[0]).beta)])

    def truth(c):
        beta = np.sqrt(np.hstack([4 + c, 4 - c]) / 8)
        return np.hstack([1 / 16 / beta[0], 4 / (4 + c), beta])

    _, change = jax.jit(lambda c: jax.jvp(results, (c,), (1.0,)))(1.0)
    np.testing.assert_allclose(change, differences(truth, np.ones(1))[:, 0], rtol=1e-5)


@pytest.mark.parametrize(("p", "dtype"), [(5, np.float32), (130, np.float64)])
def test_the_derivative_of_beta(p, dtype):
    family = Family(p, 0)

    def truth(t):
        V, U = family.parts(t)
        return oracles.BallAndFactor(t[2], U, t[3]).maximizers(V)

    def beta(t):
        V, F = family.ours(t)
        return jb.support(F, V).beta

    ours = jax.jit((jax.jacrev if p == 5 else jax.jacfwd)(beta))
    for c in (0.05, 0.6, 3.0, 1e4):
        t = np.array([0, 0, 1, c, 1])
        with jax.enable_x64(dtype is np.float64):
            assert_close(
                ours(dtype(t)), differences(truth, t), 1e-5 if dtype is np.float64 else 2e-3
            )


@pytest.mark.slow
def test_a_repeated_constraint_has_the_derivatives_of_one(x64):
    """γ is then not unique, but the bound still has a Hessian in the constants."""
    family, t = Family(5, 3), np.array([0, 0, 1, 100, 0.3])
    family.U[1] = family.U[0]
    hessian, moved = second_order(5, 3)(t, family.U)
    expected = differences(lambda c: family.gradient(np.r_[0, 0, c], [0, 2, 4])[2:], t[2:])
    assert_close(hessian[2:, 2:], expected, 1e-5)
    assert np.isfinite(moved).all()


@pytest.mark.parametrize("outer", [jax.grad, jax.jacfwd])
def test_any_further_derivative_raises(outer):
    X, U = data(5)

    def knowledge(c):
        return jb.ball(1.0) & jb.energy(U, c)

    def in_a_scan(function):
        return lambda c: jax.lax.scan(lambda x, _: (x + function(c), None), 0.0, length=2)[0]

    for function in (
        jax.jacfwd(lambda c: jb.trace_bound(X, knowledge(c))),
        in_a_scan(lambda c: jb.support(knowledge(c), X[0]).upper),
        lambda c: jb.support(knowledge(c), X[0]).beta[0],
        lambda c: jb.optimal_gamma(X, knowledge(c))[0],
    ):
        with pytest.raises(NotImplementedError, match="second derivative"):
            jax.eval_shape(outer(jax.grad(function)), 3.0)
