"""What the processes of a sweep tell each other. All must call these in the same order."""

import hashlib
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils


class Hosts:
    """The processes that share a sweep. With one, nothing is sent."""

    def __init__(self, several: bool):
        self.several = several
        self.is_first = not several or jax.process_index() == 0
        self._in_step = True

    def agree(self, what: object) -> None:
        """Raises in every process unless all are at the same step."""
        if not self.several:
            return
        mine = np.frombuffer(hashlib.sha256(repr(what).encode()).digest(), np.uint8)
        # Once out of step, the others may never answer again.
        if self._in_step:
            self._in_step = (np.asarray(multihost_utils.process_allgather(mine)) == mine).all()
        if not self._in_step:
            raise ValueError(
                "The processes of this sweep were given different inputs. Each needs the same "
                "function, key, shared arguments and cases, in the same order: sort file names."
            )

    def from_first(self, action: Callable[[], bytes]) -> bytes:
        """Runs `action` in the first process. All get its bytes, or its error."""
        if not self.several:
            return action()
        errors, status, data = (OSError, ValueError), 0, b""
        if self.is_first:
            try:
                data = action()
            except errors as error:
                status, data = 1 if isinstance(error, OSError) else 2, str(error).encode()
        status, length = _broadcast(np.array([status, len(data)], np.uint32))
        if length:
            data = _broadcast(np.frombuffer(data.ljust(int(length)), np.uint8)).tobytes()
        if status:
            raise errors[status - 1](data.decode())
        return data


def _broadcast(array: np.ndarray) -> np.ndarray:
    return np.asarray(multihost_utils.broadcast_one_to_all(array)).astype(array.dtype)
