"""A file as people save it gives the table of the clean one."""

import numpy as np
import pytest

from jaxbounds._tables.sheet import InputError
from tests.tables.samples import CLEAN, SAME, TABLE, csv, saved, values, with_cell


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_table(read, form):
    data = read(SAME[form]())
    assert values(data.X) == values(TABLE.iloc[:, :4])
    assert data.y.tolist() == TABLE.sick.tolist()
    assert data.unlabeled is None


@pytest.mark.parametrize(
    "other",
    [
        csv(TABLE.iloc[:3, ::-1]).upper(),
        csv(TABLE.iloc[:3, :4], header=False),
        csv(TABLE.iloc[:3], header=False),
    ],
    ids=["by name", "by position", "by position, with labels"],
)
def test_unlabeled_rows_come_from_empty_labels_and_then_from_their_file(read, other):
    data = read(with_cell("sick", 9, "?"), other)
    assert values(data.X) == values(TABLE.drop(index=9).iloc[:, :4])
    assert values(data.unlabeled) == values(TABLE.iloc[[9, 0, 1, 2], :4])


def test_an_unlabeled_file_with_other_columns_is_named(read):
    with pytest.raises(InputError, match="other: it lacks the column city"):
        read(CLEAN, csv(TABLE.drop(columns="city")))
    with pytest.raises(InputError, match=r"other: line 5, column 2 \(income\) holds 'x'"):
        read(CLEAN, with_cell("income", 3, "x"))
    with pytest.raises(InputError, match="other: it has 2 columns"):
        read(CLEAN, "1,2\n3,5\n")


def test_libsvm_files_get_the_same_features(read):
    data = read("# two rows\n+1 1:0.5 3:2 \n-1 2:4\n", "0 4:7\n")
    assert values(data.X) == [[0.5, 0, 2, 0], [0, 4, 0, 0]]
    assert data.y.tolist() == [1, -1]
    assert values(data.unlabeled) == [[0, 0, 0, 7]]


def test_npz_holds_unlabeled_rows_too(read):
    data = read(saved(lambda f: np.savez(f, X=np.eye(2), y=[0, 1], U=[[3, 4]])))
    assert (values(data.X), data.y.tolist()) == ([[1, 0], [0, 1]], [0, 1])
    assert values(data.unlabeled) == [[3, 4]]


@pytest.mark.parametrize(
    ("name", "shape", "labels"),
    [
        ("agaricus-lepiota.data", (8124, 22), 2),
        ("breast-cancer-wisconsin.data", (699, 9), 2),
        ("concrete.csv", (1030, 8), 845),
        ("data_banknote_authentication.txt", (1372, 4), 2),
        ("heart_scale", (270, 13), 2),
        ("ionosphere.csv", (351, 34), 2),
        ("sonar.csv", (208, 60), 2),
        ("spambase.data", (4601, 57), 2),
        ("winequality-red.csv", (1599, 11), 6),
    ],
)
def test_public_files_need_no_option(read, data_folder, name, shape, labels):
    data = read((data_folder / name).read_bytes())
    assert (data.X.shape, data.y.nunique()) == (shape, labels)
