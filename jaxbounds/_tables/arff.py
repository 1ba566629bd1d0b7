"""ARFF as Weka defines it, with the ranges, @outputs and <null> of the KEEL collection."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbounds._tables.notation import exact
from jaxbounds._tables.sheet import Column, InputError, Sheet, check_size, listed

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{},]|[^\s{},%]+""")
_KEYWORD = re.compile(r"(?i)\s*@(relation|attribute|inputs?|outputs?|data)")
_GAPS = ("?", "<null>", "")
_DATE_CODES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DATE_CODES |= {"H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "S": "%f"}
_DATE_CODES |= {"EEEE": "%A", "E": "%a", "z": "%Z", "Z": "%z", "X": "%z"}


class _Attribute(NamedTuple):
    name: str
    is_numeric: bool
    declared: dict[str, None]
    dates: tuple[str, ...]

    def read(self, token: str) -> str:
        text = "" if token in _GAPS else _unquoted(token)
        if text and self.declared and text not in self.declared:
            raise ValueError(f"{token} is not among the values of {self.name}")
        if text and self.is_numeric:
            # It raises on any other text.
            float(text)
        return text

    def column(self, number: int, cells: list[str]) -> Column:
        if self.declared:
            return Column(self.name, number, pd.Categorical([cell or None for cell in cells]))
        if self.is_numeric:
            values = np.array([float(cell or "nan") for cell in cells])
            return Column(self.name, number, exact(values, cells))
        return Column(self.name, number, np.array(cells, "T"), self.dates)


def read_arff(text: str) -> Sheet:
    attributes, lists, rows = [], {}, {}
    for number, line in enumerate(text.split("\n"), 1):
        keyword = None if "data" in lists else _KEYWORD.match(line)
        tokens = [t for t in _TOKEN.findall(line, keyword.end() if keyword else 0) if t[0] != "%"]
        try:
            if keyword and keyword[1].lower() == "attribute":
                attributes.append(_attribute(tokens))
            elif keyword:
                check_size(text.count("\n"), len(attributes), is_text=True)
                lists[keyword[1].lower().rstrip("s")] = [_unquoted(t) for t in tokens if t != ","]
            elif tokens and "data" in lists:
                rows[number] = _row(tokens, attributes)
        except ValueError as error:
            raise InputError(f"it is not a valid ARFF file, at line {number}: {error}.") from None
    table = enumerate(zip(attributes, *rows.values(), strict=True), 1)
    columns = [attribute.column(number, cells) for number, (attribute, *cells) in table]
    sheet = Sheet(columns, np.array(list(rows)), "line")
    sheet.label = sheet.find(lists["output"][-1], "@outputs") if lists.get("output") else None
    others = [c for c in columns if c is not sheet.label and c.name not in lists.get("input", [])]
    if others and "input" in lists:
        sheet.notes.append(f"@inputs does not list {listed(others)}; --ignore leaves a column out")
    return sheet


def _attribute(tokens: list[str]) -> _Attribute:
    kind = len(tokens) > 1 and re.match(r"(?i)(numeric|real|integer)|string|date|\{", tokens[1])
    if not kind or (kind[0] == "{" and "}" not in tokens):
        raise ValueError("an attribute is numeric, real, integer, string, date or {its, values}")
    values = tokens[2 : tokens.index("}")] if kind[0] == "{" else []
    spellings = [*_between_commas(values), *values] if values else []
    declared = dict.fromkeys(map(_unquoted, spellings))
    has_format = kind[0].lower() == "date" and len(tokens) > 2
    dates = (_strptime(_unquoted(" ".join(tokens[2:]))),) if has_format else ()
    return _Attribute(_unquoted(tokens[0]), bool(kind[1]), declared, dates)


def _strptime(pattern: str) -> str:
    """Python's form of a date pattern of Java's."""

    def code(part: re.Match[str]) -> str:
        if (text := part[0])[0] == "'":
            return text[1:-1] or "'"
        if found := _DATE_CODES.get(text[:4]) or _DATE_CODES.get(text[0]):
            return found
        raise ValueError(f"the date format has {text}, which is not supported")

    return re.sub(r"'[^']*'|([a-zA-Z])\1*", code, pattern.replace("%", "%%"))


def _row(tokens: list[str], attributes: list[_Attribute]) -> list[str]:
    if len(tokens) > 3 and tokens[-3] == "{":
        if float(tokens[-2]) != 1:
            raise ValueError(f"its weight is {tokens[-2]}, but a certificate counts each row once")
        tokens = tokens[: -4 if tokens[-4] == "," else -3]
    values = [token for token in tokens if token != ","]
    if tokens[0] == "{" and tokens[-1] == "}":
        row = ["0" if a.is_numeric else next(iter(a.declared), "") for a in attributes]
        for index, token in zip(values[1:-1:2], values[2:-1:2], strict=True):
            if not 0 <= (k := int(index)) < len(row):
                raise ValueError(f"there is no attribute {index}")
            row[k] = attributes[k].read(token)
        return row
    # Weka has neither empty values nor spaces outside quotes, but other programs write them.
    values = values if len(values) == len(attributes) else _between_commas(tokens)
    if len(values) != len(attributes):
        raise ValueError(f"it has {len(values)} values for {len(attributes)} attributes")
    return list(map(_Attribute.read, attributes, values))


def _between_commas(tokens: list[str]) -> list[str]:
    return [part.strip() for part in " ".join("\n" if t == "," else t for t in tokens).split("\n")]


def _unquoted(token: str) -> str:
    is_quoted = len(token) > 1 and token[0] == token[-1] in "'\""
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if is_quoted else token
