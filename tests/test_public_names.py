"""No public name or signature changes by accident. Run this module to record a deliberate one."""

import dataclasses
import inspect
import re
from pathlib import Path

import jaxbounds
import jaxbounds.networks
import jaxbounds.plot
import jaxbounds.sklearn

RECORD = Path(__file__).with_name("public_names.txt")


def signature(function):
    full = inspect.signature(function)
    bare = [parameter.replace(annotation=full.empty) for parameter in full.parameters.values()]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def describe(name, value):
    if not inspect.isclass(value):
        yield f"{name}{signature(value)}"
        return
    if dataclasses.is_dataclass(value) and not hasattr(value, "fit"):
        fields = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        yield f"{name}: {', '.join(fields)}"
    else:
        yield f"{name}{signature(value)}"
    for member, item in sorted(vars(value).items()):
        if member[0] != "_" and inspect.isfunction(item):
            yield f"{name}.{member}{signature(item)}"
        elif member[0] != "_" and isinstance(item, property):
            yield f"{name}.{member}"


def listing():
    return [
        line
        for module in (jaxbounds, jaxbounds.networks, jaxbounds.plot, jaxbounds.sklearn)
        for name in sorted(module.__all__)
        for line in describe(f"{module.__name__}.{name}", getattr(module, name))
    ]


def test_public_names_are_the_recorded_ones():
    assert listing() == RECORD.read_text(encoding="utf-8").splitlines()


def test_every_public_name_is_listed_and_documented():
    present = {name for name, value in vars(jaxbounds).items() if not inspect.ismodule(value)}
    assert {name for name in present if name[0] != "_"} == set(jaxbounds.__all__)
    assert all(getattr(jaxbounds, name).__doc__ for name in jaxbounds.__all__)


def test_the_reference_has_every_name_once():
    page = (RECORD.parent.parent / "docs/reference/functions.md").read_text(encoding="utf-8")
    parts = {"networks": jaxbounds.networks, "sklearn": jaxbounds.sklearn}
    names = [f"{part}.{name}" for part, module in parts.items() for name in module.__all__]
    listed = re.findall(r"::: jaxbounds\.(\S+)", page)
    assert sorted(listed) == sorted([*jaxbounds.__all__, *names, "plot"])


if __name__ == "__main__":
    RECORD.write_text("\n".join(listing()) + "\n", encoding="utf-8")
