import jaxbounds as jb
from tests.contract.case import Case, normal

PAIRS = [[0, 1], [2, 3], [1, 4]]


def everything(U, c):
    return (
        jb.ball(c, q=3)
        & jb.energy(U, c)
        & jb.graph_smoothness(U, PAIRS, c)
        & jb.must_link(U, PAIRS, c)
        & jb.label_product(U, PAIRS, c)
        & jb.quadratic(U[:3], c)
        & jb.poset(U, PAIRS, c)
        & jb.sparse_labels(U, c)
        & jb.robust_labels(U, c, noise=c)
    )


ARGUMENTS = {"U": normal(0, 5, 3), "c": 0.3}
WITH_BETA = {"beta": normal(1, 3), **ARGUMENTS}

CASES = [
    Case("violation", lambda beta, U, c: everything(U, c).violation(beta), WITH_BETA),
    Case("around", lambda beta, U, c: everything(U, c).around(beta).constants.sum(), WITH_BETA),
    Case("relative", lambda U, c: jb.relative(everything(U, c), 2.0).constants.sum(), ARGUMENTS),
]
