"""Text files: their encoding, and CSV with any separator."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

import chardet
import clevercsv

from jaxbounds._tables.header import Row, sheet_of_rows
from jaxbounds._tables.sheet import Hints, InputError, Sheet

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
SEPARATORS = "\t;|, "
# The first lines show the separator: so many, or fewer if they are long.
_SAMPLE_LINES, _SAMPLE_BYTES = 100, 2**16


def as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text in UTF-8 with Unix line ends, and a note if its encoding is a guess."""
    name = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if name is None:
        raise InputError("it is neither text nor a known format. Save CSV, or pass --encoding.")
    try:
        text = data.decode(name).lstrip("\ufeff").replace("\0", "").rstrip("\x1a")
    except LookupError:
        raise InputError(f"--encoding: Python knows no encoding {name!r}.") from None
    except UnicodeError:
        raise InputError(f"it is not valid {name}. Pass its --encoding.") from None
    is_guess = not (encoding or text.isascii() or "utf" in name.lower())
    notes = [f"read as {name}; --encoding names another"] if is_guess else []
    return text.replace("\r\n", "\n").replace("\r", "\n").encode(), notes


def read_delimited(text: bytes, hints: Hints) -> Sheet:
    separator = hints.separator
    # Excel's way to name the separator. The line stays, empty, to keep the others' numbers.
    if declared := re.match(rb'"?sep=([ -~\t])"?[,;]*(?=\n)', text):
        separator, text = separator or declared[1].decode(), text[declared.end() :]
    if re.match(rb"\s*(\{\s*\"|\[\s*[\[{]|<[?!a-zA-Z][^,;\t\n]*>)", text):
        raise InputError("it looks like JSON, XML or HTML. Save the table as CSV.")
    separator = separator or _separator(text)
    sheet = sheet_of_rows(_rows(text, separator), text.count(b"\n"), "line", hints)
    sheet.separator = separator
    return sheet


def _separator(text: bytes) -> str:
    lines = io.BytesIO(text).readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]
    # Without the padding of aligned columns, which the reader skips too.
    sample = re.sub(b" +", b" ", b"\n".join(map(bytes.strip, lines))).decode()
    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS)
    if dialect is None:
        raise InputError("its separator is unclear. Pass --separator.")
    # A table of one column has none.
    return dialect.delimiter or "\t"


def _rows(text: bytes, separator: str) -> Iterator[Row]:
    lines = map(bytes.decode, io.BytesIO(text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    (lines, copy), line = itertools.tee(lines), 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A quote left open would swallow the rows below it.
            if len(record := list(itertools.islice(copy, reader.line_num + 1 - line))) > 1:
                next(csv.reader(record, reader.dialect, strict=True))
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"line {line} opens a quote and leaves it open, or is too long.") from None
