"""Recorded steps give the bits of steps in Python, or are not used."""

import random

import numpy as np
import pytest

import fedopt
from fedopt.interop import TorchModel
from tests.support import assert_same_run, label, task_of

torch = pytest.importorskip("torch")
nn = torch.nn

from fedopt.engines.torch import engine, replay  # noqa: E402

DRAWS = np.random.default_rng(0)
DATA = {
    str(i): {
        "x": DRAWS.normal(size=(size, 4)).astype(np.float32),
        "y": DRAWS.integers(3, size=size),
    }
    for i, size in enumerate((9, 12, 5))
}


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(4, 4), nn.Linear(4, 3), function

    def forward(self, x):
        return self.last(self.function(self.first(x)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x.reshape(-1, 2, 2))[0][:, -1]


def dense():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 3))


@pytest.fixture
def replayers(monkeypatch):
    made, start = [], replay.Replayer.__init__
    monkeypatch.setattr(replay, "_CALLS_BEFORE_RECORDING", 2)
    monkeypatch.setattr(replay.Replayer, "__init__", lambda *a: made.append(a[0]) or start(*a))
    return made


def run(build, folder, **flags):
    task = task_of(DATA, DATA, TorchModel(build, "cross_entropy", ["accuracy"]))
    flags = {"clients_per_round": 3, "client_batch_size": 7, "total_rounds": 4} | flags
    return fedopt.run(task=task, root_output_dir=folder, **flags)


def run_in_python(monkeypatch, build, **flags):
    monkeypatch.setattr(engine, "_LARGEST_MODEL_REPLAYED", 0)
    return run(build, "python", **flags)


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (dense, {}),
        (dense, {"personal_weights": ["2.*"], "client_epochs_per_round": 2, "clip_norm": 0.1}),
        (dense, {"compression": "quantize", "log_clients": True}),
        (dense, {"compression": "quantize"}),
        (lambda: Then(nn.Dropout(0.5)), {}),
        (dense, {"client_optimizer": "adam", "client_learning_rate": 0.01}),
        (dense, {"algorithm": "scaffold", "personal_weights": ["2.*"]}),
        (dense, {"algorithm": "ditto", "freeze": ["0.*"], "threads": 2}),
        (Recurrent, {"algorithm": "fedprox", "client_lr_warmup_steps": 3}),
        (Recurrent, {"algorithm": "fedsam"}),
    ],
    ids=label,
)
def test_recorded_steps_change_no_bit(build, flags, replayers, monkeypatch):
    replayed = run(build, "replayed", **flags)
    assert replayers and all(one.step.recordings for one in replayers)
    assert_same_run(replayed, run_in_python(monkeypatch, build, **flags))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * float(np.tanh(x.detach().numpy().sum())),
        lambda x: x * max(x.flatten().tolist()),
        lambda x: x + x[x > 0].sum(),
        lambda x: x + torch.rand_like(x),
        lambda x: x if random.random() < 2 else -x,
    ],
    ids=["branch", "numpy", "list", "mask", "noise", "random"],
)
def test_a_step_that_reads_values_or_draws_stays_in_python(function, replayers, monkeypatch):
    replayed = run(lambda: Then(function), "replayed")
    assert not any(one.step.recordings for one in replayers)
    assert_same_run(replayed, run_in_python(monkeypatch, lambda: Then(function)))


def test_a_value_that_changes_between_rounds_is_not_frozen(replayers, monkeypatch):
    now = {}

    def build():
        return Then(lambda x: x * (2 if now.get("round_num", 0) < 3 else 1))

    replayed = run(build, "replayed", on_round=now.update)
    now.clear()
    assert_same_run(replayed, run_in_python(monkeypatch, build, on_round=now.update))
