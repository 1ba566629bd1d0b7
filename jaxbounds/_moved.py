"""Pickles name the module of each class, so the released names of moved modules still resolve."""

import importlib
import sys

_MOVED = {
    "_complexity.calculus": "_risk.scalar",
    "_study.columns": "_tables.columns",
    "_training": "_linear",
    "_training.descent": "_linear.descent",
    "_training.fit": "_linear.fit",
    "_training.minimize": "_linear.minimize",
}

for old, new in _MOVED.items():
    sys.modules[f"jaxbounds.{old}"] = importlib.import_module(f"jaxbounds.{new}")
