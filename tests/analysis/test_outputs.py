"""The files of a report: safe with any name, and never in the way of the user's own."""

import html.parser
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedopt.analysis.compare.grouping import scenarios_of
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.rule import Rule
from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render.markup import latex_text, markdown_text
from fedopt.analysis.render.plots import clients, curves, heatmaps
from fedopt.records import tables
from tests.analysis.made_up import make_run, summary
from tests.support import ROOT

NAMES = ["<script>alert(1)<\\script>", "_%&", "=1+1", "[x] $\\frac$ {μ}~^#|*", '" onclick="x']


class Page(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path("report/index.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def with_clients(folder, scores):
    rows = [{"client_id": f"={i}", "num_examples": 2, "accuracy": s} for i, s in enumerate(scores)]
    tables.write_client_metrics(folder / "client_metrics.csv", rows)


def awkward_runs():
    for name in NAMES:
        folder = make_run(name, [0.2, 0.6], method=name, recorded={"task": "<b>$\\x$"})
        with_clients(folder, [0.1, 0.9])
    options = {"method": NAMES[3], "recorded": {"task": "<b>$\\x$"}}
    make_run("diverged", status="diverged", client_learning_rate=9, **options)


def test_names_stay_text_and_the_page_stands_alone(cli):
    awkward_runs()
    assert cli("report", "runs").status == 0

    page = Page()
    assert set(NAMES) <= set(page.texts)
    assert [tag for tag, _ in page.tags].count("script") == 1
    links = [v for _, found in page.tags for k, v in found.items() if k in ("src", "href")]
    assert len(links) == 3 and all(link.startswith("data:image/png;") for link in links)
    assert not any("onclick" in attributes for _, attributes in page.tags)

    cells = [cell for row in summary() for cell in row.values()]
    assert "'=1+1" in cells and not any(cell.startswith(("=", "+", "@")) for cell in cells)
    assert {tables.from_text(row["method"]) for row in summary()} == set(NAMES)
    assert r"\_\%\&" in Path("report/summary.tex").read_text()
    assert "<" not in Path("report/summary.md").read_text("utf-8")

    for plot in ("eval_accuracy", "rates", "clients"):
        assert Path(f"report/b_x-{plot}.png").read_bytes().startswith(b"\x89PNG")
        pdf = Path(f"report/b_x-{plot}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_learning_rates_are_spelt_out_where_they_fit(cli):
    make_run("a")
    assert "Client LR  " in cli("report", "runs", "--noplots").out
    assert Page().texts.count("Server learning rate") == 2
    assert "Client learning rate" in Path("report/summary.md").read_text("utf-8")
    assert r"LR & LR \\" in Path("report/summary.tex").read_text("utf-8")


def test_the_page_names_the_winners_folder(cli):
    make_run("worse", [0.2, 0.3], client_learning_rate=0.01)
    make_run("better", [0.2, 0.6], client_learning_rate=0.1)
    assert cli("report", "runs", "--noplots").status == 0
    assert [text for text in Page().texts if text.startswith("runs/")] == ["runs/results/better"]


@pytest.mark.parametrize(
    "text, latex, markdown",
    [
        ("a_b _c", r"a\_b \_c", r"a_b \_c"),
        (r"\input{x}", r"\textbackslash{}input\{x\}", r"\\input{x}"),
        ("[a](b)|*", r"{[}a{]}(b)\textbar{}{*}", r"\[a\](b)\|\*"),
        ("<i>&\n--μ", r"\textless{}i\textgreater{}\& -{}-$\mu$", "&lt;i>&amp; --μ"),
    ],
)
def test_escapes(text, latex, markdown):
    assert (latex_text(text), markdown_text(text)) == (latex, markdown)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_latex_compiles(cli):
    awkward_runs()
    for size in range(3, 12):
        for seed, name in enumerate(NAMES * 2):
            options = {"method": name, "seed": seed % 2, "test": 0.1 + seed / 11}
            make_run(f"{size}_{seed}", [0.2, 0.6], num_clients=size, **options)
    assert cli("report", "runs", "--noplots", "--compare=num_clients").status == 0
    inputs = "".join(rf"\input{{{file}}}\clearpage" for file in Path("report").glob("*.tex"))
    assert inputs.count("input") == 4
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    command = [
        "pdflatex",
        "-halt-on-error",
        "-no-shell-escape",
        "-interaction=nonstopmode",
        "paper",
    ]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0 and "Overfull" not in finished.stdout, finished.stdout


def test_runs_with_little_to_show_still_make_a_report(cli):
    make_run("untrained", [], num_clients=2)
    (make_run("starting", status="running", num_clients=3) / "experiment.metrics.csv").unlink()
    for rate in (0.0, 1.0):
        options = {"client_learning_rate": rate, "metric": "loss"}
        make_run(f"lost{rate}", [1, float("nan")], status="diverged", num_clients=4, **options)
        make_run(f"wild{rate}", [1e-30, 1e38 * rate + 1e-9], num_clients=5, **options)
    Path("runs/bare").mkdir()
    Path("runs/bare/experiment.metrics.csv").write_text("round_num,train/odd\n1,2\n")
    assert cli("report", "runs").status == 0
    statuses = [row["status"] for row in summary()]
    assert statuses == ["done", "no result", "no result", "done", "no result"]
    assert "diverged" in Path("report/summary.tex").read_text()


def test_the_page_holds_each_seeds_command(cli):
    make_run("a")
    make_run("b", seed=2)
    cli("report", "runs", "--noplots")
    first = summary()[0]["command"]
    assert f"{first}\n{first.replace('seed=1', 'seed=2')}\n" in "".join(Page().texts)


def ranking():
    (scenario,) = scenarios_of(read_runs(["runs"])[0], ReportSettings())
    return Ranking(scenario, Rule.of(ReportSettings()))


def test_what_a_heatmap_shows():
    make_run("a", [0.25])
    make_run("a, larger batch", [0.5], client_batch_size=50)
    make_run("b", [0.125], server_learning_rate=2)
    make_run("c", [0.9], client_learning_rate=1, status="stopped")
    make_run("d", [0.9], client_learning_rate=1, server_learning_rate=2, status="diverged")
    grid = heatmaps.grid_of(ranking().outcomes[0])
    assert (grid.client_rates, grid.server_rates, grid.winner) == ([0.1, 1], [1, 2], (0, 0))
    np.testing.assert_array_equal(grid.scores, [[50, np.nan], [12.5, np.nan]])
    assert grid.marks == {(0, 1): "s", (1, 1): "×"}


def test_what_curves_and_client_plots_show():
    with_clients(make_run("a", evals=[0.0, 0.25, 0.5, 0.75, 1.0]), [0.5, 0.25])
    with_clients(make_run("b", evals=[0.125, None, 0.25, None, 0.5], seed=2), [1.0, None])
    runs = ranking().outcomes[0].runs
    rounds, values = curves.shared_curve(runs, "eval/accuracy")
    assert (rounds.tolist(), values.tolist()) == ([0, 2, 4], [[0, 0.5, 1], [0.125, 0.25, 0.5]])
    assert curves.in_blocks(np.arange(6.0), 2).tolist() == [0, 1.5, 3.5, 5]
    assert clients.client_scores(runs, "accuracy").tolist() == [0.25, 0.5, 1.0]


def files():
    return {path.name: path.read_bytes() for path in Path("report").iterdir()}


def test_a_report_replaces_its_own_files_and_leaves_the_others(cli):
    make_run("a", [0.2, 0.6])
    Path("report").mkdir()
    Path("report/notes.txt").write_text("mine")
    assert cli("report", "runs").status == 0
    assert "digits-eval_accuracy.png" in files()
    Path("report/digits-eval_accuracy.pdf").write_text("retouched")
    make_run("b", [0.2, 0.6], seed=2)
    assert cli("report", "runs", "--noplots").status == 0
    assert summary()[0]["seeds"] == "2"
    assert "digits-eval_accuracy.png" not in files()
    assert (files()["notes.txt"], files()["digits-eval_accuracy.pdf"]) == (b"mine", b"retouched")

    before = files()
    status, _, err = cli("report", "runs")
    assert (status, files()) == (2, before) and "digits-eval_accuracy.pdf" in err


@pytest.mark.parametrize("was_a_report", [False, True])
def test_a_foreign_or_edited_file_is_never_overwritten(cli, was_a_report):
    make_run("a")
    Path("report").mkdir()
    if was_a_report:
        cli("report", "runs", "--noplots")
    Path("report/summary.tex").write_text("a week's work")
    before = files()
    status, _, err = cli("report", "runs", "--noplots")
    assert (status, files()) == (2, before) and "summary.tex" in err


def test_a_report_that_was_cut_off_does_not_block_the_next(cli, monkeypatch):
    make_run("a")
    cli("report", "runs", "--noplots")
    make_run("b", seed=2)
    replace = Path.replace

    def fail_at_markdown(draft, target):
        if target.name == "summary.md":
            raise OSError(28, "No space left on device")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_at_markdown)
        assert "No space left" in cli("report", "runs", "--noplots").err
    assert cli("report", "runs", "--noplots").status == 0
    assert re.search(r"± 0.00 \| +2 ", Path("report/summary.md").read_text("utf-8"))


def test_help_needs_no_pandas_and_a_report_no_tensorflow():
    make_run("a")
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from fedopt.cli.main import call
assert call(["report", "--help"]) == 0 and "pandas" not in sys.modules
assert call(["report", "runs", "--noplots"]) == 0 and "tensorflow" not in sys.modules
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
