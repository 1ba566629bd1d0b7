"""Rows that a bound counts do not choose the features."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import jaxbounds as jb
from jaxbounds._tables.sheet import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Column")
KEY, N = jax.random.key(3), 40
ROWS = np.arange(N)
COUNTED = np.isin(ROWS, jb.prepare(KEY, np.zeros((N, 1))).counted)
DAYS = pd.date_range("2024-01-13", periods=N, freq="11D")


def outcome(read, table, **options):
    """The label, and the names and uncounted values of the features. None if it is refused."""
    try:
        data = read(table.to_csv(index=False), **options)
        prepared = jb.prepare(KEY, data.X, unlabeled=data.unlabeled)
    except ValueError:
        return None
    return data.y.name, prepared.feature_map.names, prepared.U.tolist()


# The column's name, its cells, what the counted ones become, and whether that is refused.
CHANGES = {
    "names repeat": ("who", [f"w{k}" for k in ROWS], "w0", False),
    "categories turn into names": ("who", ["a", "b"] * 20, [f"w{k}" for k in ROWS], False),
    "ids repeat": ("user_id", ROWS, 7, False),
    "groups turn into ids": ("user_id", ROWS % 3, ROWS + 9, False),
    "an empty column fills": ("note", "", 1.5, False),
    "levels turn into numbers": ("doors", ["2", "5more"] * 20, "2", False),
    "numbers turn into levels": ("doors", ["2", "4"] * 20, "5more", True),
    "dates turn into text": ("day", DAYS.strftime("%d/%m/%Y"), "soon", True),
    "text turns into dates": ("day", ["soon", "late"] * 20, "2024-01-31", True),
    "dates change their order": ("day", DAYS.strftime("%d/%m/%Y"), "01/31/2024", True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changing_counted_rows_leaves_the_features_or_gets_the_file_refused(read, change):
    name, cells, new, is_refused = CHANGES[change]
    table = pd.DataFrame({name: cells, "x": ROWS**2 % 17, "ill": ROWS % 3 // 2}).astype(str)
    before = outcome(read, table)
    table.iloc[:, 0] = np.where(COUNTED, np.asarray(new, str), table.iloc[:, 0])
    assert before is not None
    assert outcome(read, table) == (None if is_refused else before)


@pytest.mark.parametrize(
    ("cells", "clear", "value"),
    [
        ("01/02/2024", "13/02/2024", pd.Timestamp("2024-02-01")),
        ("1,234", "2,5", 1.234),
        ("1.234", "2,5", 1234),
    ],
)
def test_a_file_gives_the_values_that_were_written_or_is_refused(read, cells, clear, value):
    """So no row has a choice between two readings."""
    table = pd.DataFrame({"a": cells, "x": ROWS % 7, "ill": ROWS % 2})
    with pytest.raises(InputError, match="line 2, column 1"):
        read(table.to_csv(index=False, sep=";"))
    table.loc[N - 1, "a"] = clear
    assert read(table.to_csv(index=False, sep=";")).X.a[0] == value


def test_beside_enough_unlabeled_rows_no_labelled_row_decides(read):
    table = pd.DataFrame({"who": [f"w{k}" for k in ROWS], "x": ROWS**2 % 17, "ill": ROWS % 2})
    other = table.assign(who=["a", "b"] * 20, x=ROWS / 3).to_csv(index=False)
    assert outcome(read, table, unlabeled=other)[1] == ["who=a", "who=b", "x", "intercept"]


def test_hold_out_bounds_hold_where_repeats_could_choose_the_columns(read):
    """A cell is one of 200 words of its row's class, so a word seen before gives the label away.

    Columns kept for their repeats in the whole file would help on counted rows and not on new ones.
    """
    random, split = np.random.default_rng(0), jb.prepare(jax.random.key(0), np.zeros((25, 1)))

    def draw(n):
        y = random.integers(2, size=n)
        return 200 * y[:, None] + random.integers(200, size=(n, 200)), y

    def errs(rows, seen):
        return ~(rows[:, None] == seen).any((1, 2))

    fresh, chances = draw(2000)[0], []
    for _ in range(5):
        words, y = draw(25)
        table = pd.DataFrame("w" + words.astype(str)).add_prefix("c").assign(label=y)
        names = jb.prepare(jax.random.key(0), read(table.to_csv(index=False)).X).feature_map.names
        kept = sorted({int(name[1:].split("=")[0]) for name in names[:-1]})
        seen, counted = (words[rows][:, kept] for rows in (split.first, split.second))
        chances += [binom.cdf(errs(counted, seen).sum(), 15, errs(fresh[:, kept], seen).mean())]
    # The binomial tail bound is false where so few mistakes have a chance below δ.
    assert sum(chance >= 0.05 for chance in chances) >= 4
