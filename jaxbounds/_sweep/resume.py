"""Ties a folder of results to one sweep's key, shared arguments and cases."""

import functools
import json
import warnings
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import FileLock

from jaxbounds._numerics.files import write_whole
from jaxbounds._sweep import store
from jaxbounds._sweep.cases import Case
from jaxbounds._sweep.digests import first_version_digest, has_computed_terms, identity
from jaxbounds._sweep.hosts import Hosts
from jaxbounds._sweep.task import Task

_FORMAT = {"format": "jaxbounds-sweep", "version": 2}
_DIFFERENCES = {
    "format": "another program",
    "version": "another version of the format",
    "key": "another key",
    "floats": "another precision",
    "shared": "other shared inputs",
    "grid": "another grid",
}


class Resume:
    """The results of earlier runs, and a place for new ones. The first process owns the folder."""

    def __init__(self, folder: Any, task: Task, hosts: Hosts, reuse: bool):
        self.folder, self.hosts, self.reuse = Path(folder), hosts, reuse
        self.grid_shape = task.grid_shape
        self.stored = hosts.from_first(self._open(task) if hosts.is_first else {})
        self._unchecked = set(filter(hosts.owns, self.stored))
        self._waiting: deque[list[store.Stored]] = deque()

    def _open(self, task: Task) -> dict[int, list[store.Stored]]:
        store.make_folder(self.folder, "resume")
        manifest, wanted = self.folder / "sweep.json", _FORMAT | identity(task)
        if not any(self.folder.glob("batch-*.npz")):
            # Of two sweeps that start at once, the second has to find the first one's manifest.
            with FileLock(self.folder / ".lock"):
                if not manifest.exists():
                    write_whole(manifest, json.dumps(wanted, indent=2).encode())
        found = read_manifest(self.folder)
        if not found:
            raise self.refusal("an unknown sweep: sweep.json is missing or damaged")
        if found.get("version") == 1:
            wanted |= {"version": 1} | identity(task, first_version_digest)
            if found.get("shared") != wanted["shared"] and self._may_be_the_same(task.shared):
                wanted["shared"] = found.get("shared")
        for field, words in _DIFFERENCES.items():
            if found.get(field) != wanted[field]:
                raise self.refusal(f"{words} ({found.get(field)!r}, not {wanted[field]!r})")
        return store.read_results(self.folder, "batch")

    def _may_be_the_same(self, arguments: dict[str, Any]) -> bool:
        """For arguments whose hash differs from that of release 0.1."""
        if has_computed_terms(arguments) and self.reuse:
            warnings.warn(
                f"Release 0.1 rounded such a class in another way, so {self.folder} may hold "
                "results for other inputs. Leave out reuse to compute them again.",
                stacklevel=1,
            )
        return has_computed_terms(arguments)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The resume folder {self.folder} holds results for {reason}. "
            "Name another folder, or delete this one to start again."
        )

    def check(self, case: Case, name: str) -> None:
        """Raises if the folder has results at this position, and none is of this case."""

        def is_of_case(one: store.Stored) -> bool:
            if one.program:
                return one.digest == case.digest
            is_same = first_version_digest(case) == one.digest
            return is_same or self._may_be_the_same(case.arguments())

        if case.position in self.stored:
            self.stored[case.position] = list(filter(is_of_case, self.stored[case.position]))
            if not self.stored[case.position]:
                raise self.refusal(f"other inputs: the hash of {name} differs")
            self._unchecked.discard(case.position)

    def take(
        self, cases: list[Case], wanted: Any, is_current: Callable[[Case, str], bool]
    ) -> tuple[list[Case], list[np.ndarray], list[Case]]:
        """The cases with a stored result of the `wanted` shapes, its leaves, and the others."""
        taken, rows, others, wanted = [], [], [], jax.tree.leaves(wanted)
        shapes = [self.grid_shape + leaf.shape for leaf in wanted]
        for case in cases:
            results = self.stored.get(case.position, [])
            fitting = [one for one in results if [leaf.shape for leaf in one.leaves] == shapes]
            if chosen := store.choose(fitting, functools.partial(is_current, case), self.reuse):
                rows.append(chosen.leaves)
            (taken if chosen else others).append(case)
        # NumPy stores the types that it does not know, such as bfloat16, as plain bytes.
        pairs = zip(map(np.stack, zip(*rows, strict=True)), wanted, strict=False)
        leaves = [a.view(like.dtype) if a.dtype.kind == "V" else a for a, like in pairs]
        return taken, leaves, others

    def keep(self, rows: list[tuple[Case, list[np.ndarray]]], signatures: dict[int, str]) -> None:
        """Saves a batch, in a file for each signature. Several processes do so when they meet."""
        files = defaultdict(list)
        for case, leaves in rows:
            signature = signatures[case.position]
            files[signature].append(store.Stored(case.position, case.digest, signature, leaves))
        self._waiting.extend(files.values())
        if not self.hosts.several:
            self.flush()

    def flush(self) -> None:
        """Saves what every process keeps. Another thread may keep more meanwhile.

        A new position waits until all stored ones are checked, so a refused folder stays as it was.
        """
        all_checked, ready = not any(self.hosts.gather(bool(self._unchecked))), []
        for _ in range(len(self._waiting)):
            file = self._waiting.popleft()
            is_ready = all_checked or all(one.position in self.stored for one in file)
            (ready if is_ready else self._waiting).append(file)
        for files in self.hosts.gather(ready):
            for file in files if self.hosts.is_first else ():
                store.write_results(self.folder, "batch", file)


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    try:
        return dict(json.loads((folder / "sweep.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return {}
