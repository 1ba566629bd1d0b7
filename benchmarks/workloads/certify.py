"""What certifying costs beyond the trace bound."""

import jax
import numpy as np

import jaxbounds as jb
from benchmarks.harness import cost, side_by_side


def run(quick):
    count, n, p = (8, 40, 3) if quick else (2048, 256, 32)
    rng = np.random.default_rng(0)
    Xs = jax.device_put(rng.standard_normal((count, n, p), np.float32))
    ys = jax.device_put(np.sign(Xs[..., 0]))
    U = rng.normal(size=(100, p)) * np.geomspace(0.1, 10, p)
    F = jb.relative(jb.ball(3.0) & jb.smoothness(U, c=0.1))
    betas = rng.standard_normal((count, p), np.float32)
    betas = jax.device_put(betas / np.linalg.norm(betas, axis=1, keepdims=True) / 4)

    certify = jax.jit(jax.vmap(jb.certify, (0, 0, 0, None)))
    trace_bound = jax.jit(jax.vmap(jb.trace_bound, (0, None)))
    ours, base = side_by_side(
        lambda: certify(Xs, ys, betas, F), lambda: trace_bound(Xs, F), repeats=1 if quick else 9
    )
    # Paying for tuning rounds each constant up by at most 5%.
    growth = ours.answer.complexity / (2 * base.answer)
    assert ((growth > 0.9999) & (growth < 1.0501)).all()
    work = f"certify {count:,} models on {n} × {p}, against their trace bounds"
    yield cost(work, ours, base, 1.5)
