"""Runs whose numbers are chosen, written as a real run writes them."""

import csv
import dataclasses
import functools
import json
from pathlib import Path

import fedopt
from fedopt.flags.config import Config
from fedopt.records import atomic, tables
from fedopt.records.manifest import Manifest
from fedopt.tasks.base import registry as tasks


@functools.cache
def _settings(flags):
    return Config.from_flags(json.loads(flags)).flatten()


def make_run(
    name,
    train=(0.5,) * 4,
    *,
    test=0.5,
    evals=None,
    metric="accuracy",
    status="done",
    method=None,
    data=None,
    root="runs",
    seed=1,
    recorded=None,
    columns=None,
    fields=None,
    **flags,
):
    """`train` holds rounds 1 to T, `evals` rounds 0 to T. `recorded` bypasses the flags' checks.

    `columns` are further ones, from round 0, and `fields` go into run.json.
    """
    folder = Path(root, "results", name)
    folder.mkdir(parents=True)
    settings = _settings(json.dumps({"total_rounds": len(train), **flags}))
    settings = settings | {"seed": seed, "client_datasets_random_seed": seed}
    settings |= {"experiment_name": name, "root_output_dir": root, **(recorded or {})}
    facts = {"fingerprint": "f" * 64, "eval_split": "test", **(data or {})}
    if headline := tasks[flags.get("task", "digits")].headline_metric:
        facts["headline_metric"] = headline
    labels = {"sweep": "grid", "method": method} if method else {}
    manifest = Manifest(status, settings, facts, round_num=len(train), labels=labels)
    dataclasses.replace(manifest, **(fields or {})).write(folder / "run.json")
    tables.write_hparams(folder / "hparams.csv", settings)
    tests = [None] * len(train) + [test if status == "done" else None]
    values = [range(len(train) + 1), (None, *train), evals or (0.1, *train), tests]
    rows = zip(*values, *(columns or {}).values(), strict=True)
    header = ["round_num", *(f"{split}/{metric}" for split in ("train", "eval", "test"))]
    header += columns or ()
    (folder / "experiment.metrics.csv").write_text(atomic.csv_text([header, *rows]))
    return folder


def summary(out="report", name="summary"):
    with Path(out, f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def text_of(name):
    """A file of the report, with its white space evened out."""
    return " ".join(Path("report", name).read_text("utf-8").split())


def report(*folders, **flags):
    return fedopt.analysis.report(*(folders or ["runs"]), **{"plots": False, **flags})
