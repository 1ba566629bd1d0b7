"""JAX's persistent compilation cache, which lets the second run of a command start fast."""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import jax


def keep_compiled_code() -> None:
    """Turns the cache on, unless its folder cannot be written. The user's own settings stay."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    try:
        folder = str(_user_cache() / "jaxbounds") if folder is None else folder
        if folder and "://" not in folder:
            # Whoever can write here can make this user run code.
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        folder = None
    jax.config.update("jax_compilation_cache_dir", folder or None)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A full disk or a damaged entry only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _user_cache() -> Path:
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
