import jaxbounds as jb
from tests.contract.case import Case, normal


def upper(v, U, A, c, d):
    F = (
        jb.ball(c)
        & jb.energy(U, 4 * c)
        & jb.ellipsoid(A, c)
        & jb.robust_labels(U, d, noise=0.2 * c)
    )
    return jb.support(F, v, tol=1e-10).upper.sum()


A = normal(2, 3, 3) @ normal(2, 3, 3).T
ARGUMENTS = {"v": normal(0, 12, 3), "U": normal(1, 5, 3), "A": A, "c": 1.0, "d": 1.1}

CASES = [Case("support of cones", upper, ARGUMENTS, tolerance=1e-3)]
