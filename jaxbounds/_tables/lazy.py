"""pandas and narwhals, which load when they are first used, and not with jaxbounds."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["nw", "pd"]


class _Module:
    def __init__(self, module: str):
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import narwhals as nw
    import pandas as pd
else:
    nw, pd = _Module("narwhals"), _Module("pandas")
