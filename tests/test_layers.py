"""Imports run downward only."""

import ast

import pytest

from tests.support import ROOT

# From the top. Whatever is not named lies at the bottom, and imports only its like.
LAYERS = [
    ["__init__", "__main__", "cli"],
    ["optimizer_utils"],
    ["sweep"],
    ["analysis"],
    ["experiment"],
    ["flags", "interop"],
    ["engines", "privacy", "presets"],
    ["algorithms", "tasks"],
    ["optimizers", "aggregators", "models"],
    ["schedules", "data", "records"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = sorted((ROOT / "fedopt").rglob("*.py"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def part_of(path):
    return path.relative_to(ROOT / "fedopt").parts[0].removesuffix(".py")


def test_no_import_runs_upward():
    upward = {
        f"{path.relative_to(ROOT)} imports {name[1]}"
        for path in SOURCES
        for name in imports_of(path)
        if name[0] == "fedopt" and len(name) > 1 and name[1] != part_of(path)
        if DEPTHS.get(name[1], len(LAYERS)) < DEPTHS.get(part_of(path), len(LAYERS))
    }
    assert not upward


@pytest.mark.parametrize("part", ["schedules", "data", "records", "analysis"])
def test_the_lower_layers_do_without_tensorflow(part):
    paths = [path for path in SOURCES if part_of(path) == part]
    assert paths
    names = [name for path in paths for name in imports_of(path)]
    assert not [name for name in names if name[0] == "tensorflow" or name[-1] == "tf"]
