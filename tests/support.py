"""What many tests share."""

import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fedopt import backend, xp
from fedopt.data import FederatedData, InMemoryClients
from fedopt.models import Model, Score
from fedopt.tasks import Task

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def golden(name):
    return json.loads((FIXTURES / "golden" / f"{name}.json").read_text())


def real_data(name):
    """A data set that is too large, or not ours, to commit. Skips the test where it is absent."""
    path = Path(os.environ.get("FEDOPT_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"needs {name} in the folder that FEDOPT_TEST_DATA names")
    return path


def start(*arguments, **options):
    """Starts `fedopt` in a fresh process, which takes seconds if it needs TensorFlow."""
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)} | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "fedopt", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, **streams | options)


def finish(process, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Finished(process.returncode, out, err)


def label(value):
    """A test's id for some flags, the same in every process."""
    return re.sub(r" at 0x\w+", "", str(value))


def with_needs(flags):
    """With rows for the server, if the algorithm or the aggregator uses them."""
    if flags.get("algorithm") == "feddf":
        return flags | {"server_examples": 4, "feddf_steps": 2}
    return flags | {"server_examples": 4} if flags.get("aggregator") == "fltrust" else flags


def needs(framework):
    reason = f"needs {backend.NAMES[framework]}"
    return pytest.mark.skipif(not backend.is_installed(framework), reason=reason)


def assert_same_run(result, expected):
    pd.testing.assert_frame_equal(
        timeless(result.metrics), timeless(expected.metrics), check_exact=True
    )
    pd.testing.assert_frame_equal(result.client_metrics, expected.client_metrics, check_exact=True)
    np.testing.assert_equal(result.params, expected.params)


def assert_agree(first, second, tolerance=1e-5):
    frames = (timeless(result.metrics) for result in (first, second))
    pd.testing.assert_frame_equal(*frames, rtol=tolerance, atol=tolerance / 100)
    for name, values in first.params.items():
        np.testing.assert_allclose(second.params[name], values, atol=tolerance, err_msg=name)


def timeless(metrics):
    """The columns that must repeat bit for bit."""
    return metrics.loc[:, ~metrics.columns.str.startswith("time/")]


@dataclass(frozen=True)
class Linear(Model):
    """ŷ = x · w from w = 0, with the mean squared error."""

    features: int

    def init(self, rng):
        return {"w": np.zeros(self.features, np.float32)}

    def apply(self, params, x, key, training):
        return xp.sum(x * params["w"], 1)

    def score(self, outputs, y, mask):
        return Score(xp.sum(xp.square(outputs - y) * mask) / xp.sum(mask), {})


def as_clients(pairs):
    """Clients from a mapping of id to (x, y)."""
    return InMemoryClients(
        {
            client: {"x": np.array(x, np.float32), "y": np.array(y, np.float32)}
            for client, (x, y) in pairs.items()
        }
    )


def task_of(train, test, model, shuffles=False):
    """A task for `fedopt.run(task=...)`, from mappings of id to records."""

    @dataclass(frozen=True)
    class Given(Task):
        shuffle_buffer = None if shuffles else 1

        def load(self, source):
            return FederatedData(InMemoryClients(train), InMemoryClients(test))

        def model(self, data):
            return model

    return Given()


def toy_task(train, test=None, model=None):
    """A task for `fedopt.run(task=...)`, by default `Linear`, that takes the rows in order."""

    @dataclass(frozen=True)
    class Toy(Task):
        shuffle_buffer = 1

        def load(self, source):
            return FederatedData(as_clients(train), as_clients(test or train))

        def model(self, data):
            return model or Linear(data.train[0]["x"].shape[1])

    return Toy()


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
