"""The manual's tables say what the registries hold."""

import ast
import re
import runpy

import pytest

from fedopt import optimizer_utils, optimizers, schedules
from fedopt.settings import REQUIRED, settings_of
from tests.optimizers.support import built_in
from tests.support import ROOT

DOCS = ROOT / "docs"


def documented(heading):
    """The arguments and defaults in the third column of a table, by the name in the first."""
    page = (DOCS / "optimizers.md").read_text(encoding="utf-8")
    table = page[page.index(f"\n| {heading} |") :].split("\n\n")[0]
    return {
        name: {
            argument: ast.literal_eval(default) if default else REQUIRED
            for argument, default in re.findall(r"`(\w+)=?([^`]*)`", cell)
        }
        for name, cell in re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]*)\|", table, re.MULTILINE)
    }


@pytest.mark.parametrize(
    ("heading", "package"), [("Optimizer", optimizers), ("Schedule", schedules)]
)
def test_a_table_has_every_name_argument_and_default(heading, package):
    assert documented(heading) == {
        name: {
            field: spec.default
            for field, spec in settings_of(package.base.registry[name]).items()
            if field not in ("learning_rate", "warmup_steps")
        }
        for name in built_in(package)
    }


def test_the_defaults_of_a_run_are_listed():
    page = (DOCS / "optimizers.md").read_text(encoding="utf-8")
    table = page[page.index("| Optimizer | In a run |") :].split("\n\n")[0]
    listed = {
        name: {field: ast.literal_eval(v) for field, v in re.findall(r"`(\w+)=([^`]*)`", cell)}
        for name, cell in re.findall(r"^\| `(\w+)` \|(.*)", table, re.MULTILINE)
    }
    found = {n: optimizers.base.registry[n].defaults_in_run("server") for n in built_in(optimizers)}
    assert listed == {name: defaults for name, defaults in found.items() if defaults}


def test_the_picture_has_every_schedule():
    assert sorted(runpy.run_path(str(DOCS / "plot_schedules.py"))["SHOWN"]) == built_in(schedules)


def test_every_utility_is_documented():
    page = (DOCS / "optimizer-utils.md").read_text(encoding="utf-8")
    assert [name for name in optimizer_utils.__all__ if f"`{name}" not in page] == []
