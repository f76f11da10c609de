"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples_of(page):
    blocks = BLOCK.findall(page.read_text())
    return [(kind, code) for skip, kind, code in blocks if kind in ("bash", "python") and not skip]


@pytest.mark.parametrize("page", [p for p in PAGES if examples_of(p)], ids=lambda page: page.name)
def test_examples_run(page, cli, monkeypatch):
    if page.name == "own-model.md":
        pytest.importorskip("keras", minversion="3")
    if page.name == "pytorch.md":
        pytest.importorskip("torch")
    Path("experiments").symlink_to(ROOT / "experiments")
    module = types.ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for kind, code in examples_of(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), vars(module))  # noqa: S102
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "fedopt", line
                status, _, err = cli(*words[1:])
                assert status == 0, f"{line}\n{err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()]
