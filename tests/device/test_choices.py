"""A sample of the soundness and contract cases, with a GPU's batches and chunk sizes."""

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._numerics import chunks, linalg
from tests.contract import test_contract
from tests.contract.case import all_cases
from tests.device.pretending import GPU, pretending
from tests.generated import N, problem
from tests.oracles import BallAndFactor, all_signs


@pytest.fixture(scope="module", autouse=True)
def gpu():
    with pretending(GPU):
        yield


def test_the_switch_batches_factorizations_and_widens_chunks():
    assert "scan" not in str(jax.make_jaxpr(jax.vmap(linalg.inverse_root))(np.ones((2, 40, 40))))
    assert chunks.chunk_size(100) > 100_000


@pytest.mark.slow
def test_a_batch_of_awkward_problems_is_bracketed():
    # Seed, rows, unlabeled rows, spread of the columns, rank, repeated rows, tightness.
    settings = enumerate([0.3, 0.0, 1e-9, 1e-5, 1e-2, 3.0, 1e4, 0.3])
    cases = [problem(k, N, (12, 4)[k // 4], k % 3 * 10, 10 - k, k > 5, c) for k, c in settings]
    signs = np.float32(all_signs(N))

    def bounds(X, mask, U, radius, c):
        F = jb.ball(radius) & jb.energy(U, c)
        return jb.trace_bound(X, F), jb.lower_bound(X, F), jb.support(F, X)

    results = jax.device_get(jax.jit(jax.vmap(bounds))(*map(np.stack, zip(*cases, strict=True))))
    for k, case in enumerate(cases):
        upper, lower, support = jax.tree.map(lambda leaf, k=k: np.float64(leaf[k]), results)
        X, oracle = case.X.astype(float), BallAndFactor(case.radius, case.U, case.c)
        scale, truth = float(case.radius) * np.linalg.norm(X), oracle.support(X)
        slop = 1e-12 * scale
        assert oracle.root(X) - slop <= upper * N <= oracle.root(X) + 2e-3 * scale
        assert lower * N <= oracle.support(signs @ X).mean() + slop
        assert (support.lower - slop <= truth).all() and (truth <= support.upper + slop).all()


def test_the_contract(x64):
    (case,) = (case for case in all_cases() if case.name == "trace_bound")
    test_contract.test_gradients_under_jit_and_vmap_and_a_nan_that_stays_in_its_element(case, x64)
