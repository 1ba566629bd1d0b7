"""Tells a file's format from its first bytes, and reads it with the library made for it."""

import bz2
import contextlib
import datetime
import gzip
import io
import itertools
import lzma
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from jaxbounds._tables.arff import read_arff
from jaxbounds._tables.delimited import as_utf8, read_delimited
from jaxbounds._tables.frames import as_array, column_cells, with_gaps
from jaxbounds._tables.header import Row, sheet_of_rows
from jaxbounds._tables.notation import exact, seconds, text_of
from jaxbounds._tables.sheet import Column, Hints, InputError, Sheet, check_size, listed

MOST_BYTES = 2**34
# Also for what is packed or comes through a pipe, which is held in memory beside its table.
MOST_TEXT_BYTES = 2**30
_BATCH_ROWS = 2**14
_PACKERS = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code and is never read. Save it as CSV or .npz",
    rb"\xd0\xcf\x11\xe0": "an old or a locked Excel workbook. Save it as a plain .xlsx or as CSV",
    rb"\x89HDF|MATLAB \d": "an HDF5 or MATLAB file. Save it as CSV or .npz",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
_ARFF = re.compile(rb"(?im)^[\t ]*@(data[\t ]*(%|$)|relation[\t ])")
_LIBSVM_ROW = re.compile(rb"\s*([-+\d.][^\s:;]*(, [\d.]+)*)?(\s+(qid|\d+):[-+\w.]+)+\s*(#.*)?\s*")


def read_sheet(path: Path, hints: Hints) -> Sheet:
    try:
        with path.open("rb") as file:
            return _read(file if file.seekable() else _in_memory(file), hints)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None


def _read(file: BinaryIO, hints: Hints) -> Sheet:
    for packer in [packer for magic, packer in _PACKERS.items() if re.match(magic, _start(file))]:
        with _damage(f"{packer.__name__} file"), packer.open(file) as unpacked:
            file = _in_memory(unpacked)
    start = _start(file)
    for magic, what in _REFUSED.items():
        if re.match(magic, start):
            raise InputError(f"it is {what}.")
    with _damage(".npz or .xlsx file"):
        members = zipfile.ZipFile(file).infolist() if start.startswith(b"PK\3\4") else []
    size = sum(member.file_size for member in members) or file.seek(0, io.SEEK_END)
    file.seek(0)
    if any(member.filename == "xl/workbook.xml" for member in members):
        _check_bytes(size, MOST_TEXT_BYTES)
        return _read_workbook(file, hints)
    if any(not member.filename.endswith(".npy") for member in members):
        raise InputError("it is an archive, but neither .npz nor .xlsx. Unpack it, or save CSV.")
    if members or start.startswith((b"\x93NUMPY", b"PAR1")):
        _check_bytes(size, MOST_BYTES)
        return _read_parquet(file) if start.startswith(b"PAR1") else _read_numpy(file, not members)
    _check_bytes(size, MOST_TEXT_BYTES)
    text, notes = as_utf8(file.read(), hints.encoding)
    lines = [x for x in itertools.islice(io.BytesIO(text), 50) if x.strip() and x[:1] != b"#"]
    if b"@" in text and _ARFF.search(text):
        sheet = read_arff(text.decode())
    elif not hints.separator and len(list(filter(_LIBSVM_ROW.fullmatch, lines))) > len(lines) / 3:
        sheet = _read_libsvm(text)
    else:
        sheet = read_delimited(text, hints)
    sheet.notes += notes
    return sheet


def _start(file: BinaryIO) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


def _in_memory(stream: Any) -> BinaryIO:
    file = io.BytesIO()
    while file.write(stream.read(2**24)):
        _check_bytes(file.tell(), MOST_TEXT_BYTES)
    file.seek(0)
    return file


def _check_bytes(count: int, limit: int) -> None:
    if count > limit:
        advice = "Sample the rows" if limit == MOST_BYTES else "Save it as plain Parquet or .npy"
        raise InputError(f"it holds more than the limit of {limit / 2**30:g} GiB. {advice}.")


@contextlib.contextmanager
def _damage(what: str, extra: str = "") -> Iterator[None]:
    """The libraries raise errors of every kind on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError:
        raise InputError(f"reading it needs an extra: pip install 'jaxbounds[{extra}]'") from None
    except Exception as error:
        if re.search("allow_pickle|Python objects", str(error)):
            error = "its pickled objects could run code. Save numbers, or text with .astype(str)."
        raise InputError(f"it is not a valid {what}: {error}") from None


def _column(name: str, number: int, cells: np.ndarray) -> Column:
    is_text = cells.dtype.kind in "US"
    return Column(name, number, np.array(list(map(text_of, cells)), "T") if is_text else cells)


def _text(cell: Any) -> str:
    cell = seconds(cell) if isinstance(cell, datetime.time | datetime.timedelta) else cell
    text = "" if cell is None else str(cell)
    # With a fourth decimal, 1.234 cannot be taken for a thousand and more.
    return text + "0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text


def _read_libsvm(text: bytes) -> Sheet:
    from sklearn.datasets import load_svmlight_file

    load: Any = load_svmlight_file
    lines = {k: x.partition(b"#")[0] for k, x in enumerate(io.BytesIO(text), 1)}
    lines = {k: line for k, line in lines.items() if line.strip()}
    for k, line in lines.items():
        if re.match(rb"[^:]*,|\s*\d+:", line):
            raise InputError(f"it is LIBSVM with several labels or none at line {k}. Keep one.")

    def features(part: bytes) -> Any:
        try:
            return load(io.BytesIO(part), zero_based=True)[0]
        except (ValueError, OverflowError):
            for k, line in lines.items():
                with _damage(f"LIBSVM file, at line {k}"):
                    load(io.BytesIO(line), zero_based=True)
            raise

    def cells(index: int) -> Iterator[bytes]:
        found = map(re.compile(rb"\s0*%d:(\S+)" % index).search, lines.values())
        return (pair[1] if pair else b"0" for pair in found)

    # The start of a file that is too large shows that at once.
    for part in (b"".join(io.BytesIO(text).readlines(2**20)), text):
        X = features(part)
        check_size(len(lines), X.shape[1] - 1, "features", is_text=True)
    label = _column("label", 0, np.array([line.split(None, 1)[0] for line in lines.values()]))
    # A feature goes by its index, as in the file.
    dense, indices = X.toarray(order="F"), range(0 if (X.indices == 0).any() else 1, X.shape[1])
    columns = [Column(str(k), k, exact(dense[:, k], cells(k))) for k in indices]
    return Sheet([label, *columns], np.array(list(lines)), "line", label=label, is_sparse=True)


def _read_parquet(file: BinaryIO) -> Sheet:
    with _damage("Parquet file", "parquet"):
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        schema, metadata, columns = parquet.schema_arrow, parquet.metadata, []
        # Each number of a vector counts.
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        count = sum(one.column(k).num_values for one in groups for k in range(one.num_columns))
        check_size(metadata.num_rows, count // max(metadata.num_rows, 1))
        # A column at a time, and in batches, since decoding takes several times the cells' memory.
        for k, field in enumerate(schema):
            batches = parquet.iter_batches(_BATCH_ROWS, columns=[field.name])
            twin = schema.get_all_field_indices(field.name).index(k)
            chunks = (b.column(b.schema.get_all_field_indices(field.name)[twin]) for b in batches)
            cells = _arrow_cells(pa.chunked_array(chunks, field.type))
            columns.append(Column(field.name, k + 1, cells))
            pa.default_memory_pool().release_unused()
    # pandas saves its index last. In front, it is not taken for the label.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    columns.sort(key=lambda column: column.name not in index)
    return Sheet(columns, np.arange(metadata.num_rows) + 1)


def _arrow_cells(column: Any) -> pd.Series:
    inner = getattr(column.type, "value_field", None)
    if not (len(column) and inner and inner.type not in ("int64", "uint64")):
        return column_cells(column)
    # The lists are views of one NumPy array, whose memory is returned when they go. Arrow's is not.
    flat = np.concatenate([chunk.flatten().to_numpy(False) for chunk in column.chunks])
    lengths = np.concatenate([chunk.value_lengths().fill_null(0) for chunk in column.chunks])
    return pd.Series(np.split(flat, lengths.cumsum(dtype=np.int64)[:-1]), dtype=object)


def _read_numpy(file: BinaryIO, is_one_array: bool) -> Sheet:
    with _damage("NumPy file"):
        # A mapped array tells its shape before it is read.
        is_mapped = is_one_array and not isinstance(file, io.BytesIO)
        found = np.load(file.name, mmap_mode="r") if is_mapped else np.load(file)
        arrays = {"": found} if is_one_array else dict(found)

    def called(names: str, axes: int | None = None, rows: int | None = None) -> Any:
        """The array with one of these names, or else the only one of this shape."""
        shaped = [a for a in arrays.values() if a.ndim == axes and rows in (None, len(a))]
        found = [a for name in names.split() for key, a in arrays.items() if key.lower() == name]
        return found[0] if found else shaped[0] if len(shaped) == 1 else None

    X = called("x data features", 2)
    n, p = X.shape if np.ndim(X) == 2 else (0, 0)
    y, U = called("y target labels label", 1, n), called("u unlabeled")
    fits = (y is None or y.shape in ((n,), (n, 1))) and (U is None or U.shape[1:] == (p,))
    if not p or not fits or any(a.dtype.kind not in "fiubUS" for a in (X, y, U) if a is not None):
        raise InputError(
            "it needs real numbers or text: X (rows, features), y (rows,) and perhaps unlabeled "
            f"rows U, but holds {listed(f'{k} {a.shape} {a.dtype}' for k, a in arrays.items())}."
        )
    parts = [X] if U is None else [X, U]
    check_size(rows := sum(map(len, parts)), p)
    dtype = as_array(np.concatenate([part[:1] for part in parts])).dtype
    table = np.concatenate(parts, out=np.empty((rows, p), dtype, order="F"), casting="unsafe")
    columns = [
        _column("", k + 1, exact(values, (cell for part in parts for cell in part[:, k])))
        for k, values in enumerate(table.T)
    ]
    label = None if y is None else _column("y", p + 1, as_array(y.ravel()))
    if label and rows > n:
        label.stored = with_gaps(label.cells, rows)
    lines, is_named = np.arange(rows) + 1, called("x features") is not None
    return Sheet([*columns, label] if label else columns, lines, "row", False, label, is_named)


def _read_workbook(file: BinaryIO, hints: Hints) -> Sheet:
    def rows_of(page: Any) -> Iterator[Row]:
        # Some programs write a wrong size, which would cut the table short.
        page.reset_dimensions()
        for line, row in enumerate(page.iter_rows(values_only=True), 1):
            if width := max((k for k, cell in enumerate(row, 1) if cell is not None), default=0):
                yield Row(line, list(map(_text, row[:width])))

    def merit(page: Any) -> tuple[bool, int]:
        """The first visible table wins. Twenty rows tell it from a sheet of notes."""
        rows = sum(row.filled > 1 for row in itertools.islice(rows_of(page), 100))
        return page.sheet_state == "visible" and rows > 0, min(rows, 20)

    # It warns of styles and other parts that hold no data.
    with _damage(".xlsx file", "excel"), warnings.catch_warnings(action="ignore"):
        from openpyxl import load_workbook

        book = load_workbook(file, read_only=True, data_only=True)
        if hints.sheet not in (None, *book.sheetnames):
            raise InputError(f"--sheet: it has no {hints.sheet!r}, only {listed(book.sheetnames)}.")
        page = book[hints.sheet] if hints.sheet else max(book.worksheets, key=merit)
        rows, width = {}, 0
        for row in rows_of(page):
            rows[row.line] = row.cells
            check_size(len(rows), width := max(width, len(row.cells)), is_text=True)
    padded = (Row(line, rows.get(line, [])) for line in range(1, max(rows, default=0) + 1))
    padded = (Row(line, cells + [""] * (width - len(cells))) for line, cells in padded)
    sheet = sheet_of_rows(padded, len(rows), "row", hints)
    if len(book.sheetnames) > 1:
        sheet.notes.append(f"read the sheet {page.title!r}; --sheet names another")
    return sheet
