"""Work of an accelerator's size. Batched `eigh` changes its method above p = 32 on a GPU."""

import jax

from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.workloads.monte_carlo import estimate
from benchmarks.workloads.trace import bound, scipy_loop


def problems(count, n, p):
    keys = jax.random.split(jax.random.key(0))
    X, U = (jax.random.normal(key, (count, n, p)) for key in keys)
    U *= jax.numpy.geomspace(0.3, 3, p)
    return X, U, 0.3 * jax.numpy.square(U).sum((1, 2)) / p


def run(quick):
    sizes = {32: 4} if quick else {32: 65_536, 33: 65_536, 512: 512}
    draws, repeats = (200, 1) if quick else (1_000_000, 3)
    batched = jax.jit(jax.vmap(bound))
    for p, count in sizes.items():
        batch = problems(count, max(256, 2 * p), p)
        first = jax.tree.map(lambda leaf: leaf[0], batch)
        bounds, sampled = harness.side_by_side(
            lambda batch=batch: batched(*batch),
            lambda first=first: estimate(*first, draws),
            repeats=repeats,
        )
        truth = scipy_loop(*(jax.device_get(leaf[:4]).astype(float) for leaf in batch))
        assert (abs(bounds.answer[:4] / truth - 1) < 2e-4).all()
        assert sampled.answer.converged and sampled.answer.lower <= truth[0]
        yield Row(f"{count:,} trace bounds, p = {p}", f"{count / bounds.median:,.0f} a second")
        yield Row(f"{draws:,} draws, p = {p}", f"{draws / sampled.median:,.0f} a second")
