"""The calls behind both releases' files. `python -m tests.release.inputs` writes `stored/`."""

import contextlib
import functools
import io
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxbounds as jb
from jaxbounds._cli import main
from jaxbounds.sklearn import CertifiedClassifier, CertifiedRegressor

STORED = Path(__file__).with_name("stored")
SECOND = Path(__file__).with_name("stored-second")
SWEEP = "sweep rows.csv --radius 1,2 --energy 0.5 --csv"
CERTIFY = "certify rows.csv --methods holdout --json"


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 2)).round(3), columns=["age", "dose"])
    X["ward"] = rng.choice(["north", "south", "NA", "01"], rows)
    score = X["age"] - X["dose"] / 2 + (X["ward"] == "north")
    X.loc[::7, "dose"] = np.nan
    return X, score.to_numpy()


def fitted():
    X, score = table(60, seed=0)
    y = np.where(score > 0.3, "ill", "well")

    def knowledge(U):
        return jb.energy(U, 400.0) & jb.poset(U, [[0, 1]], 5.0)

    energy = functools.partial(jb.energy, c=1e4)
    return {
        "classifier": CertifiedClassifier(features="rbf").fit(X, y),
        "regressor": CertifiedRegressor(knowledge=energy).fit(X, score),
        "report": jb.compare(jax.random.key(0), X, y, knowledge=knowledge, signs={"age": -1}),
    }


def results(models):
    """All that a user reads off the stored objects, as text and arrays."""
    X, report = table(25, seed=1)[0], models["report"]
    key = jax.random.key(0)
    found = {f"report {name}": e.predict(X, key=key).astype(str) for name, e in report.items()}
    return found | {
        "classifier": models["classifier"].predict(X).astype(str),
        "scores": models["classifier"].decision_function(X),
        "regressor": models["regressor"].predict(X),
        "risks": [models[name].certificate_.risk for name in ("classifier", "regressor")],
        "report risks": report.to_frame()["risk"].to_numpy(float),
        "report features": report.preparation.feature_map(X),
        "report class": repr(report.F),
        "report violation": report.F.violation(np.arange(report.F.dimension, dtype=float)),
    }


def violations(X, own, F, key, radius):
    beta = X.mean(0) * radius
    return {"own": own.violation(beta), "shared": F.violation(beta), "key": jax.random.bits(key)}


def library_sweep(folder, count, **more):
    rng = np.random.default_rng(0)
    U = rng.normal(size=(4, 3))
    F = jb.ball(0.1, q=1) & jb.energy(U, 0.1) & jb.ellipsoid(np.eye(3)) & jb.poset(U, [[0, 1]])
    F &= jb.robust_labels(U, 1.0, 0.1) & jb.label_product(U, [[1, 2]], 1.0)
    cases = [
        {"X": rng.normal(size=(5, 3)), "own": jb.smoothness(U + k, 0.25) & jb.ball(k + 1.0)}
        for k in range(count)
    ]
    options = {"shared": {"F": F}, "grid": {"radius": [1.0, 9.0]}, "key": jax.random.key(3)}
    return jb.sweep(violations, cases, resume=folder, **options, **more)


def ragged_sweep(folder, shift=0.0, **more):
    def mean(X, y, mask):
        return (X.sum(1) * y).sum() / mask.sum()

    rng = np.random.default_rng(0)
    cases = [{"X": rng.normal(size=(n, 2)) + shift, "y": np.arange(n)} for n in (3, 9, 5)]
    return jb.sweep(mean, cases, resume=folder, **more)


def classes_sweep(folder, radius=1.0, c=0.1, **more):
    def excess(own, F):
        return own.violation(jax.numpy.ones(3)) + F.violation(jax.numpy.ones(3))

    U = np.random.default_rng(0).normal(size=(4, 3))
    F = jb.energy(U, c) & jb.robust_labels(U, 1.0, 0.1) & jb.label_product(U, [[1, 2]], 1.0)
    F &= jb.coefficient_bounds([0.1, 0, -np.inf], 0.7) & jb.cone(U, U[0], 0.3)
    cases = [{"own": jb.ball(radius, q=1) & jb.bounded_labels(U + k, 0.3)} for k in range(2)]
    return jb.sweep(excess, cases, shared={"F": F}, resume=folder, **more)


def command(line, folder):
    """What the command prints, run from inside `stored/`."""
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.chdir(STORED), contextlib.redirect_stdout(printed):
        assert main([*line.split(), "--resume", str(folder)]) == 0
    printed.seek(0)
    return printed.read()


if __name__ == "__main__":
    models = fitted()
    for name, model in models.items():
        (STORED / f"{name}.pickle").write_bytes(pickle.dumps(model))
    np.savez(STORED / "results.npz", **results(models))
    np.savez(STORED / "library-sweep.npz", **library_sweep(STORED / "library-sweep", 3))
    X, score = table(40, seed=2)
    X.assign(label=score > 0).to_csv(STORED / "rows.csv", index=False)
    (STORED / "command-sweep.csv").write_text(command(SWEEP, STORED / "command-sweep"))
