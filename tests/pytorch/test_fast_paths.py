"""Steps in place, keyed dropout and stacks give what PyTorch's own layers and optimizer do."""

import logging

import numpy as np
import pytest

import fedopt
from fedopt import xp
from fedopt.interop import TorchModel
from tests.support import assert_agree, label, task_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from fedopt.engines.torch import descent  # noqa: E402
from fedopt.interop.torch.layers import KeyedDropout  # noqa: E402
from tests.pytorch import modules, scripts  # noqa: E402
from tests.pytorch.test_scripts import assert_has_weights, plain_loop  # noqa: E402


def task_for(build, sizes):
    pairs = {str(size): scripts.rows(size, size).tensors for size in sizes}
    clients = {name: {"x": x.numpy(), "y": y.numpy()} for name, (x, y) in pairs.items()}
    return task_of(clients, clients, TorchModel(build, "cross_entropy", ["accuracy"]))


class Knotted(nn.Module):
    """Weights that are used twice, detached, on three axes, and without a bias."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.bare, self.twice = nn.Linear(4, 4, bias=False), nn.Linear(2, 2)
        self.conv, self.other = nn.Conv1d(2, 2, 1), nn.Conv1d(2, 2, 1)
        self.output, self.relu = nn.Linear(4, 3), nn.ReLU(inplace=True)

    def forward(self, x):
        x = self.bare(x).view(-1, 2, 2)
        x = self.twice(self.relu(self.twice(x))) + x @ self.twice.weight
        x = self.conv(self.other(F.conv1d(x, self.other.weight.detach())))
        return self.output(x.flatten(1))


def test_steps_in_place_equal_the_plain_loop(monkeypatch):
    steps, step = [], descent.DescendingSide.step
    monkeypatch.setattr(descent, "_LARGE_KERNEL", 1)
    monkeypatch.setattr(descent.DescendingSide, "step", lambda *a: steps.append(1) or step(*a))
    flags = {"client_learning_rate": 0.1, "client_batch_size": 32, "client_epochs_per_round": 3}
    result = fedopt.run(task=task_for(Knotted, (9, 14)), total_rounds=2, **flags)
    clients = {size: scripts.rows(size, size) for size in (9, 14)}
    assert steps
    assert_has_weights(
        result, plain_loop(Knotted(), clients, scripts.train_step, scripts.sgd, [0.1] * 2)
    )


def between(*layers):
    return lambda: nn.Sequential(nn.Linear(4, 8), *layers, nn.Flatten(), nn.Linear(8, 3))


AS_IMAGE = nn.Unflatten(1, (2, 2, 2))


@pytest.mark.parametrize(
    "build",
    [
        between(nn.Dropout(0.4), nn.Tanh(), nn.Dropout(0.2)),
        between(nn.BatchNorm1d(8), nn.ReLU()),
        between(nn.BatchNorm1d(8, momentum=None, affine=False), nn.Dropout(0.3)),
        between(AS_IMAGE, nn.BatchNorm2d(2), nn.Dropout2d(0.3), nn.Conv2d(2, 2, 1), nn.Dropout()),
        between(AS_IMAGE, nn.BatchNorm2d(2, track_running_stats=False), nn.GroupNorm(1, 2)),
    ],
    ids=["dropout", "batch_norm", "cumulative", "images", "group_norm"],
)
@pytest.mark.parametrize("flags", [{}, {"algorithm": "scaffold"}], ids=label)
def test_a_stack_agrees_with_one_by_one(build, flags, caplog):
    """One client's last batch has one row."""
    flags = flags | {
        "task": task_for(build, (6, 13, 20)),
        "client_batch_size": 5,
        "total_rounds": 2,
    }
    caplog.set_level(logging.INFO)
    stacked = fedopt.run(
        **flags, client_learning_rate=0.02, stack_clients=True, experiment_name="s"
    )
    assert "steps: stacked" in caplog.text
    assert_agree(fedopt.run(**flags, client_learning_rate=0.02), stacked, 1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_is_fair_and_independent_between_values_steps_and_layers(rate):
    def kept(step):
        with KeyedDropout(xp.random.step_key(7, step)):
            return [F.dropout(torch.ones(40, 10), rate).flatten().numpy() for _ in range(2)]

    with xp.using("torch"):
        draws = np.array([np.concatenate(kept(step)) for step in range(2000)])
    assert np.unique(draws).tolist() == pytest.approx([0, 1 / (1 - rate)])
    is_kept, variance = draws > 0, rate * (1 - rate)
    for axis in (0, 1):
        scores = (is_kept.mean(axis) - (1 - rate)) / np.sqrt(variance / is_kept.shape[axis])
        assert abs(scores.mean()) < 0.15 and 0.9 < scores.std() < 1.1
    for values in (is_kept.T, is_kept[:500]):
        between_pairs = np.corrcoef(values)[np.triu_indices(len(values), 1)]
        assert np.abs(between_pairs).max() < 7 / np.sqrt(values.shape[1])


def test_recurrent_layers_stay_in_float32_under_bfloat16(monkeypatch):
    seen, forward = set(), nn.LSTM.forward

    def noting(layer, x):
        seen.add((torch.is_autocast_enabled("cpu"), x.dtype))
        return forward(layer, x)

    monkeypatch.setattr(nn.LSTM, "forward", noting)
    flags = {"task": "shakespeare_character", "use_synthetic_data": True, "total_rounds": 1}
    fedopt.run(model=modules.Language, precision="bfloat16", **flags)
    assert seen == {(False, torch.float32)}


def test_a_scripts_matmul_precision_is_set_aside_for_a_run_and_put_back():
    seen = set()

    def step(module, batch):
        seen.add(torch.backends.cuda.matmul.fp32_precision)
        return scripts.train_step(module, batch)

    torch.set_float32_matmul_precision("high")
    try:
        fedopt.run(data=scripts.data, model=scripts.build, train_step=step, total_rounds=1)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"ieee"} and not torch.backends.cudnn.deterministic
