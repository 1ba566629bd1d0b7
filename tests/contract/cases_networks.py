import jax
import numpy as np
from optax import projections

import jaxbounds as jb
from jaxbounds import networks
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.precision import dot
from tests.contract.case import Case, normal

KEY = jax.random.key(0)
X, MEAN = normal(0, 60, 3).astype(np.float32), normal(1, 3, 2)
Y, EDGES = (X @ MEAN).argmax(1), np.array([[0, 1], [1, 2], [3, 0]], np.int32)
GROUPS = np.array([[0], [1], [1]])


@compiled
def gathered(scores, rows):
    """On an explicit mesh, JAX's own indexing asks for the result's sharding."""
    return scores[rows]


def penalties(scores, weights, temperature, power, c):
    def knowledge(U):
        return jb.poset(U, EDGES, c) & jb.energy(U, c)

    rows, pairs = networks.sample_edges(KEY, EDGES, [1.0, 2.0, 3.0], size=3)
    return (
        networks.bounded_cross_entropy(scores, Y[:4], power).sum()
        + networks.graph_penalty(scores, EDGES, weights, temperature=temperature)
        + networks.graph_penalty(gathered(scores, rows), pairs)
        + networks.knowledge_penalty(scores[:, 0], knowledge)
    )


def posterior(params, deviation, prior_mean):
    Q = networks.posterior(params, deviation)
    return networks.kl(Q, prior_mean, groups=GROUPS) + dot(X[0], Q.sample(KEY)).sum()


def linear(W, rows):
    # The library must raise this product's precision itself.
    return rows @ W


def certify(mean, log_deviation, prior_mean, delta):
    def apply(W, rows):
        return linear(W + prior_mean / 100, rows)

    arguments = KEY, X, Y, apply, networks.Posterior(mean, log_deviation), prior_mean
    one = networks.certify(*arguments, draws=2, delta=delta)
    randomized = networks.certify(*arguments, randomized=True, draws=2, delta=delta)
    return one.certificate.risk + one.params.sum() + randomized.certificate.risk


def lower_estimate(X, radius):
    def project(w):
        return projections.projection_l2_ball(w, jax.numpy.squeeze(radius))

    options = {"project": project, "draws": 2, "steps": 60}
    return networks.rademacher_lower_estimate(KEY, X, linear, X.mean(0), **options).mean


CASES = [
    Case("networks.rademacher_lower_estimate", lower_estimate, {"X": X[:6], "radius": [2.0]}),
    Case(
        "network penalties",
        penalties,
        {
            "scores": normal(2, 4, 3),
            "weights": [1, 2, 3],
            "temperature": 0.3,
            "power": 0.7,
            "c": 0.1,
        },
    ),
    Case(
        "posterior",
        posterior,
        {"params": MEAN, "deviation": 0.3, "prior_mean": normal(3, 3, 2)},
        draws_by_type=True,
    ),
    Case(
        "networks.certify",
        certify,
        {
            "mean": MEAN,
            "log_deviation": normal(4, 3, 2) / 3 - 1.5,
            "prior_mean": MEAN / 2,
            "delta": 0.1,
        },
        draws_by_type=True,
    ),
]
