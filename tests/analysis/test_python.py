"""`fedopt.analysis.report`, and what its figures show."""

import io
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedopt
from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.render.plots import clients
from fedopt.analysis.render.plots.style import Looks
from fedopt.records import tables
from tests.analysis.made_up import make_run, report


def figures(**flags):
    return report(plots=True, out=None, **flags).figures


def legend_of(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].get_texts()]


def test_python_gives_what_the_command_writes(cli):
    for name, size, seed in itertools.product(("NA", "<b>"), (10, 20), (1, 2)):
        options = {"method": name, "num_clients": size, "seed": seed}
        make_run(f"{name}{size}{seed}", test=size / 100 + seed / len(name) / 7, **options)
    found = report(out=None, compare="num_clients", target={"digits": 0.3}, methods=["NA", "<b>"])
    assert not Path("report").exists() and found.folder is None
    flags = ["--compare=num_clients", "--target=digits=0.3", "--methods=NA,<b>", "--noplots"]
    assert str(found) in cli("report", "runs", *flags).out
    for name in ("summary", "comparison", "differences"):
        written = pd.read_csv(f"report/{name}.csv", keep_default_na=False)
        pd.testing.assert_frame_equal(getattr(found, name), written, rtol=1e-12)
    assert "<td>&lt;b&gt;</td>" in found._repr_html_()
    assert len(report(fedopt.Result("runs/results/NA101")).summary) == 1


@pytest.mark.parametrize(
    "folders, flags, message",
    [
        ([], {}, "Name a folder"),
        ([["runs"]], {}, "not in a list"),
        (["runs"], {"compares": "task"}, "Did you mean --compare?"),
        (["runs"], {"window": "3"}, "--window must be a whole number"),
        (["runs"], {"target": float("nan")}, "--target must be like"),
    ],
)
def test_bad_arguments(folders, flags, message):
    with pytest.raises(fedopt.InputError, match=message):
        fedopt.analysis.report(*folders, **flags)


def test_ids_that_look_like_gaps_are_clients_too():
    folder = make_run("None", recorded={"tabular_client_column": "null"})
    scores = {"NA": 0.25, "null": 0.5, "None": 0.75, "nan": 1.0, "undefined ratio": None}
    rows = [{"client_id": name, "num_examples": 1, "recall": s} for name, s in scores.items()]
    tables.write_client_metrics(folder / "client_metrics.csv", rows)
    assert clients.client_scores(read_runs(["runs"])[0], "recall").tolist() == [0.25, 0.5, 0.75, 1]
    for _ in ("run.json", "hparams.csv"):
        row = fedopt.analysis.load_runs("runs").iloc[0]
        assert (row.run, row.experiment_name, row.tabular_client_column) == ("None", "None", "null")
        (folder / "run.json").unlink(missing_ok=True)


@pytest.mark.parametrize("first", [0, 5, 20])
def test_no_two_methods_in_a_figure_share_a_colour_or_a_marker(first):
    names = [str(number) for number in range(40)]
    looks = Looks(names).among(names[first : first + 12])
    assert len({look.colour for look in looks}) == len({look.marker for look in looks}) == 12
    assert looks[0] == Looks(names).among([names[first]])[0]


def test_a_diverged_method_stays_in_the_legend_and_a_long_name_takes_no_room():
    def size(figure):
        return figure.axes[0].get_position().size * figure.get_size_inches()

    make_run("a", [0.2, 0.6])
    alone = figures()["digits-eval_accuracy"]
    long_name = " ".join(["WWWWWWWW"] * 12)
    make_run("b", [0.2, 0.6], method=long_name)
    make_run("c", status="diverged", method="Wild")
    crowded = figures()["digits-eval_accuracy"]
    assert legend_of(crowded) == ["FedAvg", long_name, "Wild (diverged)"]
    np.testing.assert_allclose(size(crowded), size(alone), rtol=0.01)
    crowded.draw_without_rendering()
    assert crowded.legends[0].get_window_extent().width <= crowded.bbox.width

    pdf = io.BytesIO()
    crowded.savefig(pdf, format="pdf")
    assert b"/Type3" not in pdf.getvalue() and crowded._repr_png_().startswith(b"\x89PNG")


def test_a_grid_with_one_axis_gets_a_line():
    for rate, score, status in [(0.01, 0.25, "done"), (0.1, 0.5, "done"), (1, 0.9, "diverged")]:
        make_run(str(rate), [score], client_learning_rate=rate, status=status)
    (axes,) = figures()["digits-rates"].axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[-2, 25], [-1, 50], [0, np.nan]])
    assert [text.get_text() for text in axes.texts] == ["×"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.01", "0.1", "1"]


def test_curves_against_bytes_and_results_against_the_flag():
    traffic = {"train/bytes_up": [None, 1000, 3000], "train/bytes_down": [None, 1000, 1000]}
    for size, seed in itertools.product((10, 20), (1, 2)):
        options = {"num_clients": size, "seed": seed, "test": (size + seed) / 100}
        make_run(f"{size}{seed}", [0.2, 0.6], columns=traffic, **options)
    drawn = figures(x="bytes", compare="num_clients")
    (curves,) = drawn["digits_num_clients_10-eval_accuracy"].axes
    np.testing.assert_allclose(curves.lines[0].get_xydata(), [[0, 10], [2, 20], [6, 60]])
    assert curves.get_xlabel() == "Traffic, up and down (kB)"
    (results,) = drawn["comparison"].axes
    np.testing.assert_allclose(results.lines[0].get_xydata(), [[10, 11.5], [20, 21.5]])
