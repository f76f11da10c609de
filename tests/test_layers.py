"""Imports run downward only, in no circle, and a framework is named only where it may be."""

import ast
import graphlib
import re

from tests.support import ROOT

# From the top. Whatever is not named lies at the bottom, and imports only its like.
LAYERS = [
    ["__init__", "__main__", "cli"],
    ["optimizer_utils"],
    ["sweep"],
    ["api", "result"],
    ["prediction"],
    ["experiment", "analysis"],
    ["flags"],
    ["tasks", "protocols"],
    ["interop"],
    ["engines"],
    ["rounds"],
    ["algorithms", "privacy", "presets"],
    ["optimizers", "aggregators", "models"],
    ["population", "schedules", "data", "records"],
    ["trees", "rng"],
    ["xp"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = sorted((ROOT / "fedopt").rglob("*.py"))
FRAMEWORKS = {"tensorflow", "tf", "keras", "torch", "tensorflow_federated", "transformers", "peft"}
FRAMEWORKS |= {"import_tensorflow", "import_torch"}
MAY_NAME_A_FRAMEWORK = {"xp", "engines", "interop", "optimizer_utils", "backend"}


def imports_in(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            # Of a computed name, the part before the first gap.
            yield re.match(r"f?'?([\w.]*)", ast.unparse(node.args[0]))[1].strip(".").split(".")
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "fedopt":
            yield ["fedopt", node.attr]  # The package imports its parts on first use.


def imports_of(path):
    return imports_in(ast.walk(ast.parse(path.read_text())))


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


def test_no_modules_import_each_other():
    modules = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in SOURCES}
    graph = {
        module: {
            imported
            for name in imports_of(path)
            for imported in (".".join(name), ".".join(name[:-1]))
            if imported in modules
        }
        for module, path in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_a_framework_is_named_only_where_the_design_allows():
    naming = {
        path.relative_to(ROOT).as_posix()
        for path in SOURCES
        if part_of(path) not in MAY_NAME_A_FRAMEWORK
        if any(FRAMEWORKS & set(name) for name in imports_of(path))
    }
    assert naming == {"fedopt/__init__.py"}  # It offers `fedopt.tf`.
