"""What was written against the first release, or stored by either, still works."""

import ast
import dataclasses
import functools
import importlib
import inspect
import io
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.release import inputs
from tests.release.inputs import SECOND, STORED
from tests.test_public_names import signature

RELEASED = (STORED / "public_names.txt").read_text(encoding="utf-8").splitlines()


def parameters(text):
    """Those that go by position, and the default of each by name. None means no default."""
    found = ast.parse(f"def f{text}: pass").body[0].args
    ordered = [one.arg for one in found.args]
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = ordered + [one.arg for one in found.kwonlyargs]
    return ordered, {n: d and ast.unparse(d) for n, d in zip(names, defaults, strict=True)}


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.split("(")[0].split(":")[0])
def test_a_released_name_takes_the_same_calls(line):
    name, bracket, arguments = line.partition("(")
    name, _, fields = name.partition(": ")
    package, *path = name.split(".")
    value = functools.reduce(getattr, path, importlib.import_module(package))
    if fields:
        present = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        assert ", ".join(present).startswith(fields)
    elif bracket:
        (order, defaults), (new_order, new) = map(parameters, ["(" + arguments, signature(value)])
        assert new_order[: len(order)] == order
        assert all(new[name] == default for name, default in defaults.items() if default)
        assert defaults.keys() <= new.keys()
        assert all(new[name] for name in new.keys() - defaults.keys())
    else:
        assert inspect.isdatadescriptor(value)


def test_pickled_estimators_and_reports_give_the_same_results():
    models = {path.stem: pickle.loads(path.read_bytes()) for path in STORED.glob("*.pickle")}
    found = inputs.results(models)
    with np.load(STORED / "results.npz") as file:
        # The first release's draws had no key.
        stored = dict(file) | {"report pac_bayes_gibbs": np.load(SECOND / "gibbs.npy")}
        assert set(stored) == set(found)
        for name, value in stored.items():
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=1e-9, err_msg=name)
            else:
                np.testing.assert_array_equal(found[name], value, err_msg=name)
    assert "holdout" in repr(models["report"])
    X, score = inputs.table(30, seed=3)
    assert "features='rbf'" in repr(models["classifier"].fit(X, score > 0))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_risk.certificate", "Certificate"),
        ("_solvers.result", "Support"),
        ("_training.descent", "Descent"),
        ("_training.fit", "Fit"),
        ("_training.minimize", "CertifiedModel"),
    ],
)
def test_the_names_in_other_pickled_results_resolve(module, name):
    found = pickle.Unpickler(io.BytesIO()).find_class(f"jaxbounds.{module}", name)
    assert found is getattr(importlib.import_module("jaxbounds"), name)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("release", [STORED, SECOND], ids=["first", "second"])
def test_the_library_resumes_a_released_folder(tmp_path, release):
    folder = shutil.copytree(release / "library-sweep", tmp_path / "sweep")
    before = contents(folder)
    with pytest.warns(UserWarning, match="may hold results for other inputs"):
        reused = inputs.library_sweep(folder, 4, reuse=True)
    anew = inputs.library_sweep(folder, 4)
    with np.load(release / "library-sweep.npz") as stored:
        for name, value in stored.items():
            np.testing.assert_array_equal(reused[name][:3], value)
            np.testing.assert_allclose(anew[name][:3], value, rtol=1e-5)
    saved = [np.load(path)["index"].tolist() for path in folder.glob("batch-*-*.npz")]
    assert sorted(saved) == [[0, 1, 2], [3]]
    assert before.items() <= contents(folder).items()


def test_a_released_folder_of_other_cases_is_refused(tmp_path):
    folder = shutil.copytree(SECOND / "ragged-sweep", tmp_path / "sweep")
    with pytest.raises(ValueError, match="hash of case 0 differs"):
        inputs.ragged_sweep(folder, shift=1.0, reuse=True)
    with np.load(SECOND / "ragged-sweep.npz") as stored:
        np.testing.assert_array_equal(inputs.ragged_sweep(folder, reuse=True), stored["mean"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("release", [STORED, SECOND], ids=["first", "second"])
def test_a_released_folder_of_other_classes_is_refused(tmp_path, release):
    folder = shutil.copytree(release / "classes-sweep", tmp_path / "sweep")
    with np.load(folder / "batch-000000000.npz") as stored:
        np.testing.assert_array_equal(inputs.classes_sweep(folder, reuse=True), stored["result_0"])
    with pytest.raises(ValueError, match="hash of case 0 differs"):
        inputs.classes_sweep(folder, radius=1.001, reuse=True)
    with pytest.raises(ValueError, match="other shared inputs"):
        inputs.classes_sweep(folder, c=0.2)
    assert contents(folder) == contents(release / "classes-sweep")


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setattr("jaxbounds._cli.keep_compiled_code", lambda: None)


@pytest.mark.parametrize("release", [STORED, SECOND], ids=["first", "second"])
def test_the_sweep_command_resumes_a_released_folder(tmp_path, no_cache, release):
    folder = shutil.copytree(release / "command-sweep", tmp_path / "sweep")
    found = pd.read_csv(io.StringIO(inputs.command(f"{inputs.SWEEP} --reuse", folder)))
    stored = pd.read_csv(release / "command-sweep.csv")
    pd.testing.assert_frame_equal(found.loc[:, :"error"], stored.loc[:, :"error"], check_exact=True)
    assert (found["trace_bound"] < found["ball_trace_bound"]).all()
    assert contents(folder) == contents(release / "command-sweep")


def test_a_released_folder_of_truth_values_and_times_opens(tmp_path, no_cache):
    folder = shutil.copytree(SECOND / "truths-sweep", tmp_path / "sweep")
    printed = inputs.command("sweep ../stored-second/truths.csv --csv --reuse", folder)
    found, stored = map(pd.read_csv, [io.StringIO(printed), SECOND / "truths-sweep.csv"])
    pd.testing.assert_frame_equal(found.iloc[:, 1:], stored.iloc[:, 1:], check_exact=True)


def test_the_certify_command_resumes_a_released_folder(tmp_path, no_cache, monkeypatch):
    folder = shutil.copytree(SECOND / "command-certify", tmp_path / "certify")
    monkeypatch.setattr("jaxbounds._cli.certify._certify", lambda *given: given[-1].update(rows=0))
    stored = json.loads((SECOND / "command-certify.json").read_text())
    assert json.loads(inputs.command(f"{inputs.CERTIFY} --reuse", folder)) == stored
    assert json.loads(inputs.command(inputs.CERTIFY, folder))[0]["rows"] == 0
    assert contents(SECOND / "command-certify").items() < contents(folder).items()
