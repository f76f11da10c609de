"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import pandas as pd
import pytest

from tests.support import FIXTURES, ROOT, finish, start

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples_of(page):
    blocks = BLOCK.findall(page.read_text())
    return [(kind, code) for skip, kind, code in blocks if kind in ("bash", "python") and not skip]


@pytest.mark.parametrize("page", [p for p in PAGES if examples_of(p)], ids=lambda page: page.name)
def test_examples_run(page, cli, monkeypatch):
    if page.name == "own-model.md":
        pytest.importorskip("keras", minversion="3")
    if page.name in ("pytorch.md", "from-a-script.md"):
        pytest.importorskip("torch")
    Path("experiments").symlink_to(ROOT / "experiments")
    if page.name == "first-experiment.md":
        Path("hospitals").symlink_to(FIXTURES / "inputs" / "csv-per-client")
        rows = pd.read_csv("hospitals/hospital_east.csv").drop(columns="outcome")
        rows.rename_axis("patient_id").to_csv("new_patients.csv")
        (grid,) = (code for _, kind, code in BLOCK.findall(page.read_text()) if kind == "toml")
        Path("grid.toml").write_text(grid.replace("total_rounds = 20", "total_rounds = 2"))
    if page.name == "from-a-script.md":
        Path("script.py").write_text(examples_of(page)[0][1])
        (grid,) = (code for _, kind, code in BLOCK.findall(page.read_text()) if kind == "toml")
        Path("grid.toml").write_text(grid.replace("= 20", "= 1").replace("1, 2, 3", "1"))
    module = types.ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for kind, code in examples_of(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), vars(module))  # noqa: S102
            continue
        if "--plugin=my_ditto.py" in code:
            blocks = [text for kind, text in examples_of(page) if kind == "python"]
            imports = re.findall(r"^(?:from|import) .*", "".join(blocks), re.MULTILINE)
            (own,) = re.findall(
                r'@algorithms.register\("my_ditto.*?\n\n\n', "\n\n".join(blocks), re.S
            )
            Path("my_ditto.py").write_text("\n".join([*imports, own]))
            assert finish(start(*shlex.split(code)[1:], "--total_rounds=2")).status == 0
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if "runs/results/NAME" in line:
                line = line.replace("NAME", next(Path("runs/results").glob("*-FedAvg-*")).name)
            if words := shlex.split(line, comments=True):
                assert words[0] == "fedopt", line
                status, _, err = cli(*words[1:])
                assert status == 0, f"{line}\n{err}"


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", BLOCK.sub("", page.read_text()))
    for target, anchor in links:
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors_of(path)), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()]
