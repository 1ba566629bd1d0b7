"""Rows that are copies of each other, and not equal by chance."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxbounds._study.split import Split
from jaxbounds._study.targets import Targets
from jaxbounds._tables.kinds import ID_NAME, is_saved_index, read_column, why_useless
from jaxbounds._tables.lazy import pd
from jaxbounds._tables.notation import EXACT, Notation, distinct, exact, text_of

_CHUNK = 4096
# A feature map judges a column by about so many rows.
_JUDGED_ROWS = 1000
# So few rows, of a class or of two tables, may be equal by chance.
_FEW_COPIES = 8
_NEARLY_ALL = 0.9
# Beyond each number's first. Float32 resolves so many.
_MANY_DIGITS = 4
# Fewer different rows may be categories, unless each holds more information than this, in nats:
# about that of one category in a thousand.
_FEW_EXAMPLES, _CATEGORY_INFORMATION = 20, 7.0
# How far above its expectation a count must be, in standard deviations.
_DEVIATIONS = 4


class Separated(NamedTuple):
    """The unlabeled rows to use, the rows to count, and whether the former hold training rows."""

    unlabeled: np.ndarray
    held_out: np.ndarray
    has_training_rows: bool


def refuse_copied_sample(table: "pd.DataFrame", targets: Targets | None) -> None:
    """Raises if most rows, or most rows of a class, are copies, whatever names or ids they have."""
    is_name = [c.dtype.kind == "O" and c.astype(str).is_unique for _, c in table.items()]
    table = table.loc[:, ~np.array(is_name)] if any(is_name) else table
    # Text that seldom repeats may also be what an estimator learns from.
    _refuse_copies(table, targets)
    if (is_id := _are_ids(table)).any() and not is_id.all():
        _refuse_copies(table.loc[:, ~is_id], targets)


def _are_ids(table: "pd.DataFrame") -> np.ndarray:
    """The columns that would tell copies apart: counters, and what a feature map leaves out."""

    def is_id(name: str, column: Any) -> bool:
        cells = column.iloc[rows]
        is_varied = cells.dtype.kind in "iu" and cells.nunique() > _NEARLY_ALL * len(cells)
        # An amount repeats by chance, and a counter does not.
        if is_varied and column.duplicated().sum() <= _FEW_COPIES:
            return True
        may_be = cells.dtype.kind == "O" or ID_NAME.fullmatch(name) or is_saved_index(name)
        return bool(may_be and why_useless(read_column(cells, Notation())))

    rows = np.random.default_rng(0).permutation(len(table))[:_JUDGED_ROWS]
    return np.array([is_id(str(name), column) for name, column in table.items()], bool)


def _refuse_copies(table: "pd.DataFrame", targets: Targets | None) -> None:
    """Equal rows whose labels differ are repeated measurements."""
    _, firsts, examples, counts = np.unique(
        _fingerprints(table), return_index=True, return_inverse=True, return_counts=True
    )
    is_copied, suspects = counts > 1, []
    if targets is not None:
        values = np.unique(targets.values, return_inverse=True)[1]
        is_copied[examples[values != values[firsts][examples]]] = False
        copied = np.bincount(values, is_copied[examples])
        # A real label is like a class only where many rows share it.
        fewest = _FEW_COPIES if targets.count else max(len(table) / 10, _FEW_COPIES)
        is_most = copied > np.maximum(np.bincount(values) / 2, fewest)
        suspects = [is_copied & (values[firsts] == k) for k in np.flatnonzero(is_most)]
    if is_copied.sum() > 1 and is_copied[examples].mean() > 1 / 2:
        suspects.append(is_copied)
    if suspects and _are_examples(table.iloc[firsts], suspects):
        copies = counts[is_copied].sum()
        raise ValueError(
            f"{copies} of the {len(table)} rows of X are exact copies, as after oversampling or a "
            "join, so a model would be tested on rows that it trained on. Pass groups=, with one "
            "id for all copies of an example. If the rows are independent draws all the same, "
            f"pass groups=np.arange({len(table)})."
        )


def separated(
    table: "pd.DataFrame", unlabeled: "pd.DataFrame", parts: Split, keep_positions: bool
) -> Separated:
    """Leaves copies of held-out rows out of the unlabeled ones.

    With `keep_positions`, something may refer to the unlabeled rows by number. All of them stay,
    and the few counted rows that they repeat are dropped. The rest of their groups is refused.
    """
    training, held_out, groups = parts
    rest = np.delete(np.arange(len(table)), training)
    ids, others = _row_ids(table, unlabeled, None if groups is None else held_out)
    has_training_rows = bool(np.isin(ids[training], others).any())
    if not keep_positions:
        return Separated(_not_among("unlabeled", others, ids[rest]), held_out, has_training_rows)
    copied, is_copy = rest[np.isin(ids[rest], others)], np.isin(ids[held_out], others)
    has_uncounted = not np.isin(ids[copied], ids[held_out]).all()
    if has_uncounted or is_copy.sum() > min(_FEW_COPIES, len(held_out) / 4):
        raise ValueError(
            f"unlabeled repeats {len(copied)} held-out rows of X, such as row {copied[0]}. "
            "Leaving them out would renumber the rows that knowledge gets. Take the rows of X out "
            "of unlabeled, and state the knowledge on the others."
        )
    return Separated(np.arange(len(others)), held_out[~is_copy], has_training_rows)


def without_copies(name: str, table: "pd.DataFrame", other: "pd.DataFrame") -> "pd.DataFrame":
    """The rows of the table that are no copies of the other's."""
    return table.iloc[_not_among(name, *_row_ids(table, other))] if len(table) else table


def _not_among(name: str, ids: np.ndarray, used: np.ndarray) -> np.ndarray:
    is_copy = np.isin(ids, used)
    if is_copy.any():
        message = (
            f"{name} repeats {is_copy.sum()} rows that serve elsewhere. It is used without them."
        )
        warnings.warn(message, stacklevel=5)
    return np.flatnonzero(~is_copy)


def _row_ids(
    table: "pd.DataFrame", other: "pd.DataFrame", one_of_each_group: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """An id for each row of two tables. Equal rows share theirs, unless chance explains them."""
    # A copy that was stored as floats is equal in their digits only.
    sizes = np.minimum(_float_sizes(table), _float_sizes(other))
    both = [_fingerprints(one, sizes) for one in (table, other)]
    prints, ids = np.unique(np.concatenate(both), return_inverse=True)
    ours, theirs = np.split(ids, [len(table)])
    here, there = (np.bincount(one, minlength=len(prints)) for one in (ours, theirs))

    def is_beyond_chance(rows: np.ndarray) -> bool:
        counts, n, m = np.bincount(rows, minlength=len(prints)), len(rows), len(theirs)
        # Two rows that are equal by chance lie in different tables at odds of 2nm to n² + m².
        expected = (np.sum(counts > 1) + np.sum(there > 1)) * 2 * n * m / (n**2 + m**2)
        across = np.sum((counts == 1) & (there == 1))
        return bool(across > expected + _DEVIATIONS * math.sqrt(expected))

    # Repeats within a group are no sign of chance.
    samples = [ours] if one_of_each_group is None else [ours, ours[one_of_each_group]]
    is_same_table = len(prints) > 1 and np.array_equal(here, there)
    if is_same_table or any(map(is_beyond_chance, samples)):
        return ours, theirs
    firsts = np.unique(ours, return_index=True)[1]
    if np.mean(there[ours] > 0) > 1 / 2 and _are_examples(table.iloc[firsts], [slice(None)]):
        return ours, theirs
    # Dates may be text in one of the tables.
    pairs = zip(table.dtypes, other.dtypes, strict=True)
    kept = np.array([(a.kind == "M") == (b.kind == "M") for a, b in pairs]) & ~_are_ids(table)
    if kept.any() and not kept.all():
        return _row_ids(table.loc[:, kept], other.loc[:, kept], one_of_each_group)
    return np.arange(len(ours)), len(ours) + np.arange(len(theirs))


def _are_examples(different: "pd.DataFrame", subsets: list[Any]) -> bool:
    """Whether any subset of these different rows cannot repeat by chance, as categories do.

    Such rows have numbers of many digits that no other row has. Or each half of the columns tells
    them apart: where rows repeat by chance, far more of them agree on a half.
    """
    information, own_digits = np.zeros((2, len(different)))
    for _, column in different.items():
        cells = _numbers(column.to_frame())[:, 0]
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        information += np.log(len(cells) / counts[places])
        if column.dtype != "category":
            own_digits += (counts[places] == 1) * _further_digits(cells)

    def tells_apart(part: "pd.DataFrame") -> bool:
        return len(np.unique(_fingerprints(part))) > _NEARLY_ALL * len(part)

    def are_examples(subset: Any) -> bool:
        rows = different.iloc[subset]
        if len(different) > 1 and np.median(own_digits[subset]) >= _MANY_DIGITS:
            return True
        if len(rows) < _FEW_EXAMPLES:
            # A row of one value, such as zeros, is a state of rest.
            is_varied = (_numbers(rows) != _numbers(rows)[:, :1]).any(1)
            if np.median(information[subset] * is_varied) <= _CATEGORY_INFORMATION:
                return False
        return tells_apart(rows.iloc[:, 0::2]) and tells_apart(rows.iloc[:, 1::2])

    return any(map(are_examples, subsets))


def _further_digits(cells: np.ndarray) -> np.ndarray:
    """How many follow the first, up to `_MANY_DIGITS`. Whole numbers may be codes, and get 0."""
    with np.errstate(all="ignore"):
        mantissas = np.abs(cells) / 10 ** np.floor(np.log10(np.abs(cells)))
        shifted = np.outer(10 ** np.arange(_MANY_DIGITS), mantissas)
        return (np.abs(shifted - shifted.round()) > 1e-6 * shifted).sum(0) * (cells % 1 > 0)


def _float_sizes(table: "pd.DataFrame") -> np.ndarray:
    """In bytes, for each column. Other types round nothing, and get ∞."""
    return np.array([one.itemsize if one.kind == "f" else np.inf for one in table.dtypes])


def _fingerprints(table: "pd.DataFrame", sizes: np.ndarray | None = None) -> np.ndarray:
    """A hash of each row, whatever types its numbers have, rounded to floats of these sizes."""
    chunks = (_numbers(table.iloc[k : k + _CHUNK], sizes) for k in range(0, len(table), _CHUNK))
    return np.array([hash(row.tobytes()) for chunk in chunks for row in chunk])


def _numbers(table: "pd.DataFrame", sizes: np.ndarray | None = None) -> np.ndarray:
    """A number for each cell: ∞ for a gap, and a hash for text and for integers beyond 2⁵³."""
    own = _float_sizes(table)
    sizes = own if sizes is None else sizes
    is_numeric = np.array([kind.kind in "biuf" for kind in table.dtypes], bool)
    cells = np.empty(table.shape)
    cells[:, is_numeric] = table.loc[:, is_numeric].to_numpy(float, na_value=np.nan)
    for k in np.flatnonzero(~is_numeric):
        codes, found = distinct(table.iloc[:, k])
        cells[:, k] = np.array(list(map(_as_number, found)))[codes]
    for k in np.flatnonzero(np.isinf(sizes)):
        if (is_large := np.abs(cells[:, k]) >= EXACT).any():
            cells[is_large, k] = list(map(_hashed, exact(cells[:, k], table.iloc[:, k])[is_large]))
    is_rounded = sizes < np.minimum(own, 8)
    with np.errstate(over="ignore"):
        cells[:, is_rounded] = cells[:, is_rounded].astype(np.float32)
    # Adding 0 turns −0 into 0.
    return np.where(np.isnan(cells), np.inf, cells) + 0


def _as_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return _hashed(text) if (text := Notation().spelled(text_of(cell))) else np.nan


def _hashed(cell: Any) -> float:
    return hash(str(cell)) % int(EXACT)
