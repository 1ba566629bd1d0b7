"""One small table, and the forms in which people save it."""

import bz2
import functools
import gzip
import io
import lzma
import unicodedata

import numpy as np
import pandas as pd

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "price": RNG.integers(20_000, 90_000, 30).astype(float),
        "income": RNG.uniform(900, 5000, 30).round(2),
        "city": ["köln", "new york", "paris"] * 10,
        "weight": RNG.uniform(50, 90, 30).round(3),
        "sick": ["yes", "no"] * 15,
    }
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, _, BODY = CLEAN.partition("\n")


def csv(table=TABLE, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def saved(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def workbook(stream):
    with pd.ExcelWriter(stream, engine="openpyxl") as book:
        pd.DataFrame({"About": ["Collected in spring"]}).to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1)


def with_cell(column, row, text):
    table = TABLE.astype(object)
    table.loc[row, column] = text
    return csv(table)


def values(frame):
    """Text is left as it is written, and `prepare` takes it without regard to form and case."""
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    plain = functools.partial(unicodedata.normalize, "NFC")
    return [[plain(c).lower() if isinstance(c, str) else c for c in row] for row in rows]


ARFF = f"""% A comment
@RELATION patients
@attribute price numeric
@attribute income real
@attribute 'the city' {{köln, 'new york', paris}}
@attribute weight numeric
@attribute sick {{yes,no}}
@data
{BODY.replace("new york", "'new york'")}"""

SAME = {
    "clean": lambda: CLEAN,
    "semicolons": lambda: csv(sep=";"),
    "tabs": lambda: csv(sep="\t"),
    "bars": lambda: csv(sep="|"),
    "spaces": lambda: csv(sep=" "),
    "decimal commas": lambda: csv(sep=";", decimal=","),
    "decimal commas, no header": lambda: csv(sep=";", decimal=",", header=False),
    "decimal commas in quotes": lambda: csv(decimal=","),
    "thousands": lambda: csv(TABLE.assign(price=TABLE.price.map("{:,.0f}".format))),
    "thousands points": lambda: csv(
        TABLE.assign(price=[f"{x:,.0f}".replace(",", ".") for x in TABLE.price]),
        sep=";",
        decimal=",",
    ),
    "currency": lambda: csv(TABLE.assign(income=TABLE.income.map("${:,.2f}".format))),
    "byte-order mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: csv(sep="\t").encode("utf-16"),
    "utf-16 without a mark": lambda: CLEAN.encode("utf-16-be"),
    "windows": lambda: CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda: CLEAN.replace("\n", "\r"),
    "separate accents": lambda: unicodedata.normalize("NFD", CLEAN),
    "no header": lambda: BODY,
    "title": lambda: f"Patients, spring 2024\n\n{CLEAN}",
    "title from a spreadsheet": lambda: f"Patients,,,,\nRows,30,,,\n,,,,\n{CLEAN}",
    "title, no header": lambda: f"Patients\n{BODY}",
    "units": lambda: f"{HEADER}\n€,€,,kg,\n{BODY}",
    "separator line": lambda: f"sep=;\n{csv(sep=';')}",
    "comments": lambda: f"# made in spring\n# {CLEAN}# the end\n",
    "footnote": lambda: f"{CLEAN}\nSource: the ward,,,,\n",
    "totals": lambda: f"{CLEAN}Total,88410.5,,2100.25,\nAverage:,2947.02,,70.01,\n",
    "numbered columns": lambda: f"{HEADER}\n(1),(2),(3),(4),(5)\n{BODY}",
    "order numbers": lambda: csv(
        TABLE.set_axis([f"#{1001 + k}" for k in range(30)]), index=True, index_label="order"
    ),
    "blank rows": lambda: CLEAN.replace("\n", "\n\n  \n,,,,\n", 3),
    "spaces around cells": lambda: CLEAN.replace(",", " , "),
    "trailing separators": lambda: CLEAN.replace("\n", ",\n"),
    "mixed case": lambda: CLEAN.replace("yes", "YES", 4).replace("no\n", "No\n", 2),
    "a null character": lambda: CLEAN.replace("yes", "yes\0", 1),
    "full stops": lambda: CLEAN.replace("yes", "yes.", 4),
    "index": lambda: csv(index=True),
    "shuffled index": lambda: csv(TABLE.set_axis(RNG.permutation(99)[:30]), index=True),
    "index, no header": lambda: csv(index=True, header=False),
    "index from R": lambda: csv(index=True, index_label=False),
    "id": lambda: csv(index=True, index_label="patient_id"),
    "names": lambda: csv(
        TABLE.set_axis([f"Person {c}" for c in map(chr, range(0x4E00, 0x4E1E))]).reset_index(
            names="who"
        )
    ),
    "numbers for names": lambda: csv(TABLE.set_axis(range(5), axis=1)),
    "years for names": lambda: csv(TABLE.set_axis([2019, 2020, "town", 2021, "ill"], axis=1)),
    "label first": lambda: csv(TABLE.iloc[:, [4, 0, 1, 2, 3]].rename(columns={"sick": "Class"})),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "bzip2": lambda: bz2.compress(CLEAN.encode()),
    "xz": lambda: lzma.compress(CLEAN.encode()),
    "arff": lambda: ARFF,
    "parquet": lambda: saved(TABLE.to_parquet),
    "gzipped parquet": lambda: gzip.compress(saved(TABLE.to_parquet)),
    "xlsx": lambda: saved(workbook),
    "npz": lambda: saved(
        lambda f: np.savez(f, X=TABLE.iloc[:, :4].to_numpy(str), y=TABLE.sick.to_numpy(str))
    ),
}
