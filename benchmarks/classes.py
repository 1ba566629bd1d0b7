"""Classes for the general solver, shared by its benchmark and its tests.

Each case is (X, F). A draw is v = Xᵀσ for random signs σ.
"""

import numpy as np

import jaxbounds as jb


def draws_of(X, count, seed=0):
    return np.random.default_rng(seed).choice([-1.0, 1.0], (count, len(X))) @ X


def real_rows(folder, name):
    """The features of sonar, ionosphere or spambase, shuffled, and their 0/1 labels."""
    file = "spambase.data" if name == "spambase" else f"{name}.csv"
    table = np.random.default_rng(0).permutation(np.loadtxt(folder / file, str, delimiter=","))
    return table[:, :-1].astype(float), (table[:, -1] == table[0, -1]).astype(float)


def standardized(rows):
    return (rows - rows.mean(0)) / np.where(rows.std(0) > 0, rows.std(0), 1)


def chain(scores):
    """The pairs that put rows in the order of their scores."""
    order = np.argsort(scores)
    return np.column_stack([order[:-1], order[1:]])


def flagship(p=64, rows=200):
    """A ball, an ellipsoid and half-spaces, all of which bind."""
    rng = np.random.default_rng(0)
    X, U, C = (rng.normal(size=(count, p)) for count in (256, 2 * p, rows))
    return X, jb.ball(1.0) & jb.energy(U, 1.5 * p) & jb.halfspaces(C, rng.uniform(0.5, 1.5, rows))


def ordinary(p=40, rows=150):
    rng = np.random.default_rng(1)
    X, U = rng.normal(size=(200, p)), rng.normal(size=(rows, p))
    inside = rng.normal(size=p) * 0.5 / np.sqrt(p)
    three = [jb.energy(part, 0.5 * len(part)) for part in np.split(U, 3)]
    classes = {
        "sparse labels": jb.ball(1.0) & jb.sparse_labels(U, 0.4 * rows),
        "half-spaces that leave out 0": jb.ball(1.0) & jb.halfspaces(U, U @ inside + 0.3),
        "robust labels": jb.ball(1.0) & jb.robust_labels(U, 1.0, noise=0.3),
        "an ℓ3 ball and half-spaces": jb.ball(0.5, q=3) & jb.halfspaces(U, 1.0),
        "four ellipsoids": jb.ball(1.0) & three[0] & three[1] & three[2],
    }
    return {name: (X, F) for name, F in classes.items()}


def hard(folder):
    rng = np.random.default_rng(2)
    raw, _ = real_rows(folder, "spambase")
    spam, sonar = standardized(raw), standardized(real_rows(folder, "sonar")[0])
    pairs = rng.integers(0, 200, (199, 2))

    def ordered(U, radius=1.0):
        return jb.ball(radius) & jb.poset(U, chain(U @ rng.normal(size=U.shape[1])))

    def sides(U, c):
        return jb.halfspaces(U[pairs[:, 0]] - U[pairs[:, 1]], c)

    links = rng.integers(0, 200, (1000, 2))
    cases = {
        "raw spambase columns": (raw, lambda U: jb.ball(1.0) & sides(U, 1.0)),
        "a very tight c": (sonar, lambda U: jb.ball(1.0) & sides(U * (np.arange(60) < 40), 1e-4)),
        "a ball 1e6 times too large": (sonar, lambda U: jb.ball(1e6) & sides(U, 1.0)),
        "a chain poset on sonar": (sonar, ordered),
        "a chain poset on spambase": (spam, ordered),
        "1,000 must-links": (sonar, lambda U: jb.ball(1.0) & jb.must_link(U, links, 2.0)),
        "an ℓ∞ ball and half-spaces": (sonar, lambda U: jb.ball(0.2, np.inf) & sides(U, 2.0)),
    }
    return {name: (rows[-200:], knowledge(rows[:200])) for name, (rows, knowledge) in cases.items()}
