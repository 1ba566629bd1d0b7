import optax

import jaxbounds as jb
from tests.contract.case import Case, normal

X, U = normal(0, 40, 3), normal(1, 5, 3)
OPTIMIZER = optax.sgd(0.01)


def penalty(beta, X, U, c, gamma):
    return jb.complexity_penalty(beta, X, jb.ball(1.0) & jb.energy(U, c), gamma=gamma, n=500)


def distance(point, target):
    return ((point - target) ** 2).sum()


def distance_of_constants(F, target):
    return distance(F.constants, target)


def descents(gamma, radius, target):
    options = {"args": (target,), "optimizer": OPTIMIZER, "steps": 5}
    first = jb.descend_gamma(distance, gamma, **options)
    second = jb.descend_constants(distance_of_constants, jb.ball(radius), **options)
    return first.best[0] + first.value + second.best.constants[0] + second.value


CASES = [
    Case(
        "complexity_penalty",
        penalty,
        {"beta": normal(2, 3, 2), "X": X, "U": U, "c": 2.0, "gamma": [0.3, 0.7]},
    ),
    Case("descents", descents, {"gamma": [0.3, 0.7], "radius": 2.0, "target": 0.4}, False),
]
