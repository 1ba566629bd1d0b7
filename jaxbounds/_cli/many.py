"""`jaxbounds certify` on several files: a row for each, and a folder that keeps finished ones."""

import contextlib
import gzip
import hashlib
import json
import re
import warnings
import zlib
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxbounds
from jaxbounds._cli.cache import CACHE_ERROR
from jaxbounds._cli.folders import data_files
from jaxbounds._cli.output import Record, exit_status, print_csv, print_json, print_table, say
from jaxbounds._numerics.figures import UP
from jaxbounds._numerics.progress import progress
from jaxbounds._sweep import store

_FIELDS = (
    "rows",
    "features",
    "mapped_features",
    "unlabeled_rows",
    "baseline",
    "certificates",
    "best",
)
_NO_PART_OF_A_RESULT = "paths", "json", "csv", "resume", "reuse", "save"

# Fills in a file's record as far as it gets.
Certify = Callable[[Path, Record], object]


def run(certify: Certify, options: Namespace) -> int:
    files, records = data_files(options), []
    folder = _Folder(options) if options.resume else None
    with progress("certify", total=len(files), unit=" files") as bar:
        for path in files:
            inputs = folder and folder.inputs(path)
            record = folder.take(inputs) if folder and inputs else None
            if record:
                notes = [f"warning: {text}" for text in record["warnings"]]
                say(f"{path}: taken from {options.resume}", *notes)
            else:
                record = _certified(certify, path)
                # A file that changed since it was hashed may have been read in either state.
                if folder and inputs and not record["error"] and folder.is_unchanged(path, inputs):
                    folder.keep(inputs, record)
            records.append({"file": str(path)} | record)
            bar.update()
    if options.json:
        print_json(records)
    elif options.csv:
        print_csv(list(map(_row, records)))
    else:
        print_table(list(map(_row, records)), {"best": UP})
    return exit_status(records)


def _certified(certify: Certify, path: Path) -> Record:
    record: Record = dict.fromkeys(_FIELDS) | {"warnings": [], "error": None}
    show = warnings.showwarning

    def keep(message: Any, *details: Any) -> None:
        show(message, *details)
        if not re.match(CACHE_ERROR, str(message)):
            record["warnings"].append(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = keep
        try:
            certify(path, record)
        except Exception as error:  # One file must not cost the others their rows.
            record["error"] = str(error) if isinstance(error, ValueError) else repr(error)
            say(f"{path}: {record['error']}")
    return record


def _row(record: Record) -> Record:
    best = record["best"] or {}
    row = {name: record[name] for name in ("file", "rows", "features")}
    row |= {"best": best.get("risk"), "method": best.get("name")}
    return row | {name: record[name] for name in ("baseline", "error")}


class _Folder:
    """The records of `--resume`, found by the options and the content of the files."""

    def __init__(self, options: Namespace):
        store.make_folder(options.resume, "--resume")
        self.options, self.given = options, _given(options)
        # An upgrade may mend a certificate that was too low, with or without a new version number.
        sources = Path(jaxbounds.__file__).parent.rglob("[!.]*.py")
        self.program = _digest(sorted(map(_content, sources)))
        self.stored = store.read_results(options.resume, "certify").get(0, [])

    def inputs(self, path: Path) -> dict[str, Any] | None:
        """None if a file has no hash."""
        inputs = self.given | {"file": _content(path)}
        return None if any(isinstance(value, Path) for value in inputs.values()) else inputs

    def is_unchanged(self, path: Path, inputs: dict[str, Any]) -> bool:
        return inputs == _given(self.options) | {"file": _content(path)}

    def take(self, inputs: dict[str, Any]) -> Record | None:
        digest, reuse = _digest(inputs), self.options.reuse
        results = [one for one in self.stored if one.digest == digest]
        if chosen := store.choose(results, self.program.__eq__, reuse):
            return json.loads(chosen.leaves[0].item())
        return self._in_first_format(inputs) if reuse else None

    def keep(self, inputs: dict[str, Any], record: Record) -> None:
        result = store.Stored(0, _digest(inputs), self.program, [np.array(json.dumps(record), "S")])
        store.write_results(self.options.resume, "certify", [result])

    def _in_first_format(self, inputs: dict[str, Any]) -> Record | None:
        """Release 0.1 named a record by a hash that also covers its unset options and its code."""
        fixed = json.loads(Path(__file__).with_name("first_resume_format.json").read_bytes())
        path = self.options.resume / f"certify-{_digest(fixed | inputs)}.json.gz"
        with contextlib.suppress(OSError, EOFError, ValueError, zlib.error):
            return json.loads(gzip.decompress(path.read_bytes()))
        return None


def _given(options: Namespace) -> dict[str, Any]:
    """Without those that are not set, so that a new option leaves earlier hashes as they are."""
    return {
        name: _content(value)
        for name, value in vars(options).items()
        if name not in _NO_PART_OF_A_RESULT and value is not False and value not in (None, [])
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _content(value: Any) -> Any:
    """A file stands for its bytes, so that one that has changed is certified again."""
    if not isinstance(value, Path):
        return value
    with contextlib.suppress(OSError):
        # Reading a pipe would use it up.
        if value.is_file():
            with value.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return value
