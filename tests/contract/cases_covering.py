import jaxbounds as jb
from tests.contract.case import Case, normal

X = normal(0, 8, 3)


def cut_ball(radius, C, d):
    return jb.ball(radius) & jb.halfspaces(C, d)


CASES = [
    Case(
        "log_cap_covering",
        lambda X, radius, C, d, eps: jb.log_cap_covering(X, cut_ball(radius, C, d), eps),
        {"X": X, "radius": 1.5, "C": normal(1, 2, 3), "d": 0.2, "eps": 0.3},
    ),
    Case(
        "log_lattice_covering",
        lambda X, radius, eps: jb.log_lattice_covering(X, jb.ball(radius, 3), eps, smooth=True),
        {"X": X, "radius": 1.5, "eps": 0.3},
    ),
    Case(
        "log_covering_number",
        lambda X, U, c, eps: jb.log_covering_number(X, jb.ball(1.0) & jb.energy(U, c), eps),
        {"X": X, "U": normal(1, 2, 3), "c": 0.2, "eps": 0.1},
    ),
    Case(
        "chaining_bound",
        lambda X, radius, C, d: jb.chaining_bound(X, cut_ball(radius, C, d)),
        {"X": normal(0, 400, 3) * [1, 2, 3], "radius": 1.5, "C": normal(1, 2, 3), "d": -0.2},
    ),
]
