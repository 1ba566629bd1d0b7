"""The complexity penalty in a network: its cost, and its test error against weight decay."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxbounds as jb
from benchmarks.harness import Row, cost, side_by_side

TRAIN, VALIDATE = 300, 300
STRENGTHS = {"weight decay": np.geomspace(1e-4, 0.1, 7), "penalty": np.geomspace(3e-3, 3, 7)}


def network(rng, sizes):
    return [
        (rng.standard_normal((a, b), np.float32) * (2 / a) ** 0.5, np.zeros(b, np.float32))
        for a, b in itertools.pairwise(sizes)
    ]


def hidden(layers, X):
    for weights, bias in layers[:-1]:
        X = jax.nn.relu(X @ weights + bias)
    return X


def cross_entropy(layers, features, y):
    scores = features @ layers[-1][0] + layers[-1][1]
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()


def train_step(objective, optimizer, layers, state):
    updates, state = optimizer.update(jax.grad(objective)(layers), state)
    return optax.apply_updates(layers, updates), state


def step_cost(quick):
    sizes, batch, steps = ((8, 4, 3), 16, 5) if quick else ((784, 256, 64, 10), 256, 50)
    rng, optimizer = np.random.default_rng(0), optax.adam(1e-3)
    X, y = rng.standard_normal((batch, sizes[0]), np.float32), rng.integers(sizes[-1], size=batch)
    X, y, start = jax.device_put((X, y, network(rng, sizes)))
    edges, weights = jb.knn_graph(X, k=2)

    @functools.partial(jax.jit, static_argnums=0)
    def step(penalized, layers, state, gamma, X, y):
        def objective(layers):
            features = hidden(layers, X)
            if not penalized:
                return cross_entropy(layers, features, y)
            F = jb.ball(1.0) & jb.graph_smoothness(features, edges, 100.0, weights)
            penalty = jb.complexity_penalty(layers[-1][0], features, F, gamma=gamma, n=60_000)
            return cross_entropy(layers, features, y) + penalty

        return train_step(objective, optimizer, layers, state)

    def train(penalized):
        carry, gamma = (start, optimizer.init(start)), jnp.array([0.5, 0.5])
        for _ in range(steps):
            carry = step(penalized, *carry, gamma, X, y)
        return carry[0][-1][0]

    ours, base = side_by_side(lambda: train(True), lambda: train(False), repeats=1 if quick else 9)
    assert np.isfinite(ours.answer).all()
    assert (ours.answer != base.answer).any()
    shape = "-".join(map(str, sizes))
    work = f"{steps} steps of a {shape} network at batch {batch}, penalized by a ball and a graph"
    return cost(work, ours, base, 2)


@functools.partial(jax.jit, static_argnums=(0, 1))
def errors(method, steps, strength, layers, train, *held_out):
    """Trains on the whole sample at once, and returns the error rate on each held-out set."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    def objective(layers):
        features = hidden(layers, train[0])
        if method == "weight decay":
            term = sum((weights**2).sum() for weights, _ in layers) / 2
        else:
            term = jb.complexity_penalty(layers[-1][0], features, jb.ball(1.0))
        return cross_entropy(layers, features, train[1]) + strength * term

    layers, _ = jax.lax.fori_loop(
        0,
        steps,
        lambda _, carry: train_step(objective, optimizer, *carry),
        (layers, optimizer.init(layers)),
    )
    scores = [hidden(layers, X) @ layers[-1][0] + layers[-1][1] for X, _ in held_out]
    return [(s.argmax(1) != y).mean() for s, (_, y) in zip(scores, held_out, strict=True)]


def tuned_errors(seed, noise, steps, digits):
    """Each method's test error, at the strength with the least error on the validation rows."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(digits.target))
    X, clean = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    y = np.where(rng.random(len(X)) < noise, rng.integers(10, size=len(X)), clean)
    known = TRAIN + VALIDATE
    parts = (X[:TRAIN], y[:TRAIN]), (X[TRAIN:known], y[TRAIN:known]), (X[known:], clean[known:])
    layers = network(rng, (64, 32, 10))

    def tuned(method):
        pairs = np.array([errors(method, steps, s, layers, *parts) for s in STRENGTHS[method]])
        return pairs[pairs[:, 0].argmin(), 1]

    return [tuned(method) for method in STRENGTHS]


def run(quick):
    yield step_cost(quick)
    seeds, steps, digits = 2 if quick else 10, 2 if quick else 300, load_digits()
    for labels, noise in (("clean labels", 0.0), ("30% random labels", 0.3)):
        decay, penalty = np.array([tuned_errors(s, noise, steps, digits) for s in range(seeds)]).T
        stderr = np.std(penalty - decay, ddof=1) / seeds**0.5
        yield Row(
            f"Test error of a 64-32-10 network on digits, {labels}, {seeds} seeds",
            f"penalty {penalty.mean():.2%}, weight decay {decay.mean():.2%}; "
            f"difference {100 * (penalty - decay).mean():+.2f} ± {100 * stderr:.2f} points",
        )
