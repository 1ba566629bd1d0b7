"""The commands' reader, for scripts."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Columns = str | int | Sequence[str | int]


def read_table(
    path: str | os.PathLike[str],
    *,
    label: str | int | None = None,
    no_label: bool = False,
    ignore: Columns = (),
    keep: Columns = (),
    categorical: Columns = (),
    missing: str | float | Sequence[str | float] = (),
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    unlabeled: str | os.PathLike[str] | None = None,
) -> tuple["DataFrame", "Series | None"]:
    """A file's features and labels, as the commands read them.

    It reads CSV, LIBSVM, ARFF, NumPy, Parquet and Excel files. Numbers and dates get their types,
    text stays text, and gaps are NaN. A row without a label stays, with NaN in `y`. It warns of
    what it leaves out, and raises `ValueError` where the file is ambiguous.

    Args:
        path: The file, which may be packed with gzip, bzip2 or xz.
        label: A column's name, or its number counted from 1, as in all options. By default one
            called label, target, class, y or outcome, or else the last.
        no_label: Every column is a feature, and `y` is None.
        ignore: Columns to leave out.
        keep: Columns to keep, though they look like ids or names.
        categorical: Columns to take as categories.
        missing: Further marks for a gap.
        header: The line of the names, counted from 1, or 0 for none.
        separator: One character.
        decimal: "." or ",".
        encoding: Such as "cp1251".
        sheet: Of a workbook.
        unlabeled: A file of further rows, which come last and have no label.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "ward.csv")
        ...     _ = path.write_text("dose;weight;ill\\n0,5;71;yes\\n1,25;?;no\\n2;80;no\\n")
        ...     X, y = jb.read_table(path)
        >>> X["dose"].tolist(), y.tolist()
        ([0.5, 1.25, 2.0], ['yes', 'no', 'no'])
    """
    # These load pandas.
    from jaxbounds._tables.dataset import read_dataset
    from jaxbounds._tables.sheet import Hints, InputError, blaming

    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", got {decimal!r}.')
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, got {separator!r}.")
    if header is not None and (type(header) is not int or header < 0):
        raise ValueError(f"header must be a line counted from 1, or 0 for none, got {header!r}.")
    name = None if label is None else str(label)
    several = _texts(ignore), _texts(keep), _texts(categorical), _texts(missing)
    hints = Hints(name, no_label, *several, header, separator, decimal, encoding, sheet)
    try:
        with blaming(path):
            data = read_dataset(Path(path), hints, None if unlabeled is None else Path(unlabeled))
    except InputError as error:
        raise ValueError(_as_keywords(str(error))) from None
    if lost := [note for note in data.sheet.notes if note.startswith(("dropped", "skipped"))]:
        warnings.warn(_as_keywords(f"{path}: {'; '.join(lost)}."), stacklevel=2)
    return data.X, data.y


def _texts(given: Any) -> list[str]:
    return [str(given)] if isinstance(given, str | int | float) else list(map(str, given))


def _as_keywords(message: str) -> str:
    """With "--header 3" as "header=3", and "--decimal ," as "decimal=','"."""
    message = re.sub(r"(?<= )--decimal ([.,])", r"decimal='\1'", message)
    message = re.sub(r"(?<= )--([a-z]+):", r"\1:", message)
    return re.sub(r"(?<=[ (])--([a-z]+)( (?=\d|LINE)|=)?", r"\1=", message)
