"""Arrays, lists and any library's data frames, as one kind of table."""

import contextlib
import re
from collections.abc import Container, Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from jaxbounds._numerics import checks
from jaxbounds._numerics.pairing import require_paired
from jaxbounds._tables.lazy import nw, pd
from jaxbounds._tables.notation import GAPS, exact

# A vector as pandas and NumPy write one into a CSV file.
_WRITTEN_VECTOR = re.compile(r"\s*\[[-+\d.ena,\s]+\]\s*")


def is_frame(rows: Any) -> bool:
    is_eager = nw.dependencies.is_into_dataframe(rows)
    return is_eager or isinstance(nw.from_native(rows, pass_through=True), nw.LazyFrame)


def has_names(rows: Any) -> bool:
    """Whether it is a frame, or a list of dicts or series."""
    is_list = isinstance(rows, list | tuple)
    return all(hasattr(row, "keys") for row in rows) if is_list else is_frame(rows)


def as_array(cells: Any) -> np.ndarray:
    """The same cells in a type that pandas takes, masked ones NaN. A plain array is not copied."""
    if isinstance(cells, list | tuple):
        # NumPy would turn numbers beside text into text, and round large integers beside floats.
        parts = [as_array(part)[()] if hasattr(part, "dtype") else part for part in cells]
        return np.asarray(parts, dtype=object)
    if np.ma.is_masked(cells):
        cells = np.ma.filled(cells.astype(float if cells.dtype.kind == "f" else object), np.nan)
    array = np.asarray(cells)
    if array.dtype.type.__module__ == "ml_dtypes" or array.dtype.type is np.float16:
        return array.astype(np.float32)
    if array.dtype.type is np.longdouble:
        return exact(array.astype(float).ravel(), array.flat).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_table(name: str, rows: Any, whole: Container[Hashable] = ()) -> "pd.DataFrame":
    """`rows` as a pandas frame. The columns of an array are named by their positions.

    A column of vectors, `e`, becomes the columns `e[0]`, `e[1]` and so on, unless it is `whole`.
    """
    table = _from_frame(name, rows) if has_names(rows) else _from_array(name, rows)
    if 0 in table.shape:
        raise ValueError(f"{name} needs at least one row and one column, got shape {table.shape}.")
    if any(dtype.kind == "c" for dtype in table.dtypes):
        raise TypeError(f"{name} must hold real numbers or text, got complex numbers.")
    labels = [c for c, dtype in table.dtypes.items() if dtype.kind == "O" and c not in whole]
    vectors = {label: coordinates(table.loc[:, label]) for label in labels}
    if not any(vectors.values()):
        return table
    columns = {}
    for label, cells in table.items():
        parts = {f"{label}[{k}]": part for k, part in enumerate(vectors.get(label, []))}
        columns |= parts or {label: cells.reset_index(drop=True)}
    return pd.DataFrame(columns, copy=False)


def coordinates(cells: "pd.Series") -> list[np.ndarray]:
    """The columns that a column of vectors and gaps stands for. Any other has none."""
    if cells.dtype.kind != "O" or cells.dtype == "category":
        return []
    rows = {}
    for k, (cell, is_gap) in enumerate(zip(cells, cells.isna(), strict=True)):
        if is_gap or (isinstance(cell, str) and cell.strip().casefold() in GAPS):
            continue
        if (row := vector(cell)) is None:
            return []
        if len(row):
            rows[k] = row
    lengths = set(map(len, rows.values()))
    if len(lengths) > 1 and not isinstance(cells.iloc[min(rows)], str):
        raise ValueError(
            f"Column {cells.name!r} holds vectors, but not all of one length. Pad them, or leave "
            "the column out."
        )
    if len(lengths) != 1:
        return []
    is_single = all(np.can_cast(row.dtype, np.float32) for row in rows.values())
    matrix = np.full((len(cells), *lengths), np.nan, np.float32 if is_single else float, "F")
    for k, row in rows.items():
        matrix[k] = row
    return [
        exact(values, (rows[k][j] if k in rows else None for k in range(len(cells))))
        for j, values in enumerate(matrix.T)
    ]


def vector(cell: Any) -> np.ndarray | None:
    """A cell's numbers, if it is a list or an array of them, or is written as one."""
    is_written = isinstance(cell, str) and _WRITTEN_VECTOR.fullmatch(cell)
    if not (is_written or isinstance(cell, list | tuple) or getattr(cell, "ndim", 0)):
        return None
    with contextlib.suppress(TypeError, ValueError):
        if getattr(cell, "dtype", "O") != "O":
            return row if (row := as_array(cell).ravel()).dtype.kind in "biuf" else None
        parts = np.array(re.findall(r"[^][,\s]+", str(cell)) if is_written else list(cell), object)
        if is_written or str not in map(type, parts.flat):
            return exact(parts.astype(float).ravel(), parts.flat)
    return None


def aligned(name: str, rows: Any, labels: Sequence[Hashable]) -> "pd.DataFrame":
    """`rows` with the columns of X: matched by name where both have names, else by position."""
    table, labels = as_table(name, rows, whole=set(labels)), list(labels)
    if (order := _order(name, list(table.columns), labels, has_names(rows))) != sorted(order):
        table = table.iloc[:, order]
    # `set_axis` would copy the cells under pandas 2.
    table = table.copy(deep=False)
    table.columns = labels
    return table


def _order(name: str, given: list[Any], labels: list[Hashable], by_name: bool) -> list[int]:
    # A file turns the name 2 into "2".
    for form in (lambda label: label, str) if by_name else ():
        places = {form(label): k for k, label in enumerate(given)}
        if len(places) == len(given) == len(labels) and set(places) == set(map(form, labels)):
            return [places[form(label)] for label in labels]
    advice, positions = "Select the same columns in both.", list(range(len(labels)))
    if labels != positions and given != list(range(len(given))):
        lacks, adds = [c for c in labels if c not in given], [c for c in given if c not in labels]
        cause = f"the columns of the labelled rows, but lacks {lacks} and adds {adds}"
        raise ValueError(f"{name} must have {cause}. {advice}")
    if len(given) != len(labels):
        cause = f"the {len(labels)} columns of the labelled rows, got {len(given)}"
        raise ValueError(f"{name} must have {cause}. {advice}")
    if all(isinstance(c, Integral) for c in given) and given != sorted(given):
        cause = f"the columns {labels}, got {given}"
        raise ValueError(f"{name} must have {cause}. Pass {name}.to_numpy() to go by position.")
    return positions


def stacked(tables: Sequence["pd.DataFrame"]) -> "pd.DataFrame":
    """The rows of tables with the same columns. What one of them declares holds for all."""
    # A table without rows still declares its types, but pandas 2 warns of joining it.
    table = pd.concat([part for part in tables if len(part)] or tables[:1], ignore_index=True)
    for k, dtypes in enumerate(zip(*(part.dtypes for part in tables), strict=True)):
        # pandas joins unlike categories as text, and integers with floats as floats.
        if len(set(dtypes)) == 1:
            continue
        cells = (cell for part in tables for cell in part.iloc[:, k])
        if declared := [dtype for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]:
            cells = pd.Series(list(cells), dtype=object)
            categories = list(dict.fromkeys([*declared[0].categories, *cells.dropna()]))
            table.isetitem(k, pd.Categorical(cells, categories, declared[0].ordered))
        elif table.iloc[:, k].dtype == float:
            table.isetitem(k, exact(table.iloc[:, k].to_numpy(), cells))
    return table


def with_gaps(cells: "pd.Series", rows: int) -> "pd.Series":
    """Lengthened to so many rows, without rounding integers to floats."""
    return (cells.astype(object) if cells.dtype.kind in "iu" else cells).reindex(range(rows))


def as_labels(y: Any, X: Any = None, name: str = "y") -> np.ndarray:
    """`y` as an array. It is refused where its index says that its rows are not those of `X`."""
    require_paired(**{"X": X, name: y})
    if nw.dependencies.is_into_series(y):
        return np.asarray(column_cells(y))
    return as_table(name, y).to_numpy() if is_frame(y) else as_array(y)


def declared_order(cells: Any) -> list[Any] | None:
    """The categories of a pandas column from low to high, if it declares that."""
    return cells.dtype.categories.tolist() if getattr(cells.dtype, "ordered", False) else None


def column_cells(column: Any) -> "pd.Series":
    """Any library's column, with its categories, their order, and every digit of its integers."""
    if isinstance(column, pd.Series) and _is_final(column.dtype):
        return column
    if isinstance(column, pd.Series) and isinstance(column.dtype, np.dtype | pd.SparseDtype):
        return pd.Series(as_array(column.to_numpy()), copy=False)
    series = nw.from_native(column, series_only=True)
    if isinstance(series.dtype, nw.Categorical | nw.Enum):
        order = series.dtype.categories if isinstance(series.dtype, nw.Enum) else None
        if not series.implementation.is_polars() and (arrow := series.to_arrow()).type.ordered:
            order = arrow.dictionary.to_pylist()
        return pd.Series(pd.Categorical(series.to_list(), order, ordered=order is not None))
    # NumPy gets integers as floats if they have gaps or 128 bits.
    kind = getattr(series.dtype, "inner", series.dtype)
    has_gaps = series.dtype.is_integer() and series.null_count()
    is_long_list = series.dtype.is_nested() and kind in (nw.Int64, nw.UInt64)
    if has_gaps or is_long_list or kind in (nw.Struct, nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)
    cells = as_array(series.to_numpy())
    return pd.Series(list(cells) if cells.ndim > 1 else cells, copy=False)


def _from_array(name: str, rows: Any) -> "pd.DataFrame":
    cells = checks.dense(name, rows) if hasattr(rows, "toarray") else as_array(rows)
    if cells.ndim == 2:
        return pd.DataFrame(cells, copy=False)
    if cells.ndim == 1 and (columns := coordinates(pd.Series(cells))):
        return pd.DataFrame(dict(enumerate(columns)), copy=False)
    raise ValueError(
        f"{name} must be a table of shape (rows, columns), got shape {cells.shape}. "
        "Give every row the same length, and write a single row as [row]."
    )


def _from_frame(name: str, rows: Any) -> "pd.DataFrame":
    if isinstance(rows, list | tuple):
        return pd.DataFrame(list(map(dict, rows)), dtype=object)
    try:
        frame = nw.from_native(rows)
    except nw.exceptions.DuplicateError:
        names = pd.Index(getattr(rows, "column_names", rows.columns))
        twice = names[names.duplicated()][0]
        raise ValueError(f"{name} has two columns called {twice!r}. Rename one.") from None
    if isinstance(rows, pd.DataFrame) and all(map(_is_final, rows.dtypes)):
        return rows
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    columns = {column.name: column_cells(column.to_native()) for column in frame.iter_columns()}
    columns = {label: cells.reset_index(drop=True) for label, cells in columns.items()}
    return pd.DataFrame(columns, copy=False)


def _is_final(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return as_array(np.empty(0, dtype)).dtype == dtype
    kept = pd.CategoricalDtype | pd.StringDtype | pd.DatetimeTZDtype | pd.Float64Dtype
    return isinstance(dtype, kept)
