"""Built-in components and the examples use only what a user's plug-in may."""

import ast
import importlib
import re
import runpy

import pytest

from fedopt.flags.table import flag_table
from tests.support import ROOT
from tests.test_docs import BLOCK, PAGES

PUBLIC = re.findall(r"^::: (.*)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
COMPONENTS = [
    path
    for package in ("algorithms", "optimizers", "aggregators", "schedules")
    for path in (ROOT / "fedopt" / package).glob("*.py")
    if "\n@register(" in path.read_text()
    and f"{package}.{path.stem} " not in (path.parent / "__init__.py").read_text()
]
SOURCES = {
    **{path.relative_to(ROOT).as_posix(): path.read_text() for path in COMPONENTS},
    **{path.name: path.read_text() for path in (ROOT / "experiments").rglob("*.py")},
    **{
        page.name: "\n".join(
            c for _, kind, c in BLOCK.findall(page.read_text()) if kind == "python"
        )
        for page in PAGES
    },
}


def is_public(module, name):
    if f"{module}.{name}" in PUBLIC:
        return True
    return module in PUBLIC and name in importlib.import_module(module).__all__


@pytest.mark.parametrize("where", SOURCES)
def test_only_public_names_are_imported(where):
    siblings = {".".join(p.relative_to(ROOT).with_suffix("").parts) for p in COMPONENTS}
    private = [
        f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(SOURCES[where]))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "fedopt"
        if not (where.startswith("fedopt/") and node.module in siblings)
        for alias in node.names
        if not is_public(node.module, alias.name)
    ]
    assert not private


def test_most_components_are_checked():
    assert len(COMPONENTS) > 40


def test_the_flag_reference_has_every_flag():
    page = runpy.run_path(str(ROOT / "docs" / "generate.py"))["flag_reference"]()
    listed = set(re.findall(r"^  --([\w.]+)", page, re.MULTILINE))
    assert listed == {name for name, flag in flag_table().items() if not flag.is_cosmetic}
