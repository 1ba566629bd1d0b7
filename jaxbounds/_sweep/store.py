"""A folder of finished work, for `sweep` and for `jaxbounds certify`.

Each result is kept with a hash of its inputs and a signature of the program that made it. No file
replaces one with other content, so runs that share a folder do each other no harm.
docs/reference/sweeps.md has the format.
"""

import contextlib
import hashlib
import io
import time
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbounds._numerics.files import UNFINISHED, write_whole

# No write takes this many seconds, so an older unfinished file is that of a killed process.
_ABANDONED = 3600


class Stored(NamedTuple):
    """The result of one case. `program` is empty if release 0.1 wrote it."""

    position: int
    digest: str
    program: str
    leaves: list[np.ndarray]


def make_folder(folder: Path, argument: str) -> None:
    if folder.is_file():
        raise ValueError(f"{argument} must be a folder, but {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob(UNFINISHED.format("*")):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED:
                path.unlink()


def read_results(folder: Path, prefix: str) -> dict[int, list[Stored]]:
    """For each position its results, the newest first."""
    results = defaultdict(list)
    files = filter(None, map(_read, folder.glob(f"{prefix}-*.npz")))
    for _, file in sorted(files, key=lambda pair: -pair[0]):
        for one in file:
            results[one.position].append(one)
    return dict(results)


def choose(results: list[Stored], is_current: Callable[[str], bool], reuse: bool) -> Stored | None:
    """That of today's program, or with `reuse` the newest of any other."""
    current = next((one for one in results if one.program and is_current(one.program)), None)
    return current or (results[0] if reuse and results else None)


def write_results(folder: Path, prefix: str, results: list[Stored]) -> None:
    """One file, for results of one program."""
    positions, digests, (program, *_), rows = zip(*results, strict=True)
    leaves: Any = {f"result_{k}": np.stack(leaf) for k, leaf in enumerate(zip(*rows, strict=True))}
    content = io.BytesIO()
    np.savez(content, index=positions, sha256=np.array(digests, "S64"), **leaves, signature=program)
    mark = hashlib.sha256(repr((positions, digests, program)).encode()).hexdigest()
    write_whole(folder / f"{prefix}-{positions[0]:09d}-{mark[:16]}.npz", content.getvalue())


def _read(path: Path) -> tuple[float, list[Stored]] | None:
    """The time and the content of a file. A damaged one is deleted."""
    data = None
    try:
        written, data = path.stat().st_mtime, path.read_bytes()
        # Reading a member to its end checks its CRC.
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            arrays = {name[:-4]: np.load(io.BytesIO(file.read(name))) for name in file.namelist()}
        # A damaged directory can hide members. The archive's last record counts them.
        if min(len(arrays), 0xFFFF) != int.from_bytes(data[-12:-10], "little"):
            raise zipfile.BadZipFile
        # The hashes of release 0.1 match no program of today.
        arrays.pop("program", None)
        signature = str(arrays.pop("signature", ""))
        positions, digests = arrays.pop("index").tolist(), arrays.pop("sha256").astype(str).tolist()
        leaves = [arrays[f"result_{k}"] for k in range(len(arrays))]
        rows = zip(positions, digests, *leaves, strict=True)
        return written, [Stored(position, sha, signature, row) for position, sha, *row in rows]
    except MemoryError:
        raise
    except Exception:  # What zipfile raises depends on the byte that was hit.
        warnings.warn(f"{path} is damaged, so its cases are computed again.", stacklevel=2)
        if data is not None:
            with contextlib.suppress(OSError):
                path.unlink()
        return None
