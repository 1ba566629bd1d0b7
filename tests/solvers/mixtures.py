"""Classes of one shape, so that one compilation serves them all.

A kind that a class does not use has a matrix of zeros.
"""

import jax
import numpy as np

import jaxbounds as jb

P, ROWS = 16, 24
KINDS = ("energy", "ellipsoid", "halfspaces", "bounded", "sparse", "power", "robust")


def cast(tree, dtype):
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype), tree)


def padded(matrix, constant, rows=ROWS, p=P):
    """The matrix with rows and columns of zeros added, and one constant for each row."""
    matrix = np.atleast_2d(matrix).astype(float)
    constant = np.pad(np.broadcast_to(constant, len(matrix)) * 1.0, (0, rows - len(matrix)))
    return np.pad(matrix, ((0, rows - len(matrix)), (0, p - matrix.shape[1]))), constant


def assembled(radius, noise=0.0, **parts):
    """A ball and the named kinds, each given as (rows, constant). The power is q = 3."""
    M, c = {}, {}
    for kind in KINDS:
        M[kind], c[kind] = padded(*parts.get(kind, ([0.0], 0.0)))
    # With noise, a row of zeros would still bound ‖β‖.
    c["robust"] = np.where(M["robust"].any(1), c["robust"], 2 * noise * radius)
    return (
        jb.ball(radius)
        & jb.energy(M["energy"], c["energy"][0])
        & jb.ellipsoid(M["ellipsoid"].T @ M["ellipsoid"], c["ellipsoid"][0])
        & jb.halfspaces(M["halfspaces"], c["halfspaces"])
        & jb.bounded_labels(M["bounded"], c["bounded"])
        & jb.sparse_labels(M["sparse"], c["sparse"][0])
        & jb.norm_constraint(M["power"], c["power"][0], q=3)
        & jb.robust_labels(M["robust"], c["robust"], noise)
    )


def mixture(rng, U, kinds=None):
    """A ball and some of the kinds, on random rows of U, all holding one random β."""
    kinds = rng.choice(KINDS, rng.integers(1, 5), replace=False) if kinds is None else kinds
    beta = rng.normal(size=P) / np.sqrt(P * (np.square(U).mean(0) + 1e-2))
    length, noise = np.linalg.norm(beta), 0.1 * np.median(np.abs(U)) * ("robust" in kinds)
    parts = {}
    for kind in kinds:
        rows = U[rng.integers(0, len(U), ROWS)]
        f, room = rows @ beta, 10 ** rng.uniform(-2, 0.3, ROWS)
        constants = {
            "halfspaces": f + room,
            "bounded": np.abs(f) * (1 + room),
            "sparse": np.abs(f).sum() * (1 + room[0]),
            "power": np.linalg.norm(f, 3) * (1 + room[0]),
            "robust": f + noise * length + room,
        }
        parts[kind] = rows, constants.get(kind, f @ f * (1 + room[0]))
    return assembled(length * 10 ** rng.uniform(0.05, 2), noise, **parts)
