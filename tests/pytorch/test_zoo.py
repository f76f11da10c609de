"""Whatever a module does to itself, a run equals the plain loop."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt.interop import TorchModel
from tests.support import task_of

torch = pytest.importorskip("torch")
nn = torch.nn

from fedopt.engines.torch import replay  # noqa: E402
from tests.pytorch import zoo  # noqa: E402

DRAWING = ["PyRandom", "Rand", "RandBig"]
CLASSES = [name for name, value in vars(zoo).items() if isinstance(value, type)]
REPEATABLE = [name for name in (*CLASSES, "scripted") if name not in (*DRAWING, "STE")]
BATCH, RATE, ROUNDS = 4, 0.2, 3


def rows(draws, size):
    """Large enough to pass the zoo's thresholds now and then."""
    x = (draws.random((size, 64)) * draws.choice([1, 6], (size, 1))).astype(np.float32)
    return {"x": x, "y": draws.integers(10, size=size)}


DRAWS = np.random.default_rng(0)
TRAIN = {f"client_{i}": rows(DRAWS, size) for i, size in enumerate((13, 22, 8))}
TEST = {"client_0": rows(DRAWS, 30)}


@pytest.fixture(autouse=True)
def _eager_to_replay(monkeypatch):
    monkeypatch.setattr(replay, "_STEPS_BEFORE_RECORDING", 2)


def seeded(kind):
    def build():
        torch.manual_seed(0)
        return kind()

    return build


def plain_loop(build):
    state, total = build().state_dict(), sum(len(own["y"]) for own in TRAIN.values())
    for _ in range(ROUNDS):
        mean = dict.fromkeys(state, 0)
        for own in TRAIN.values():
            local = build()
            local.load_state_dict(state)
            optimizer = torch.optim.SGD(local.parameters(), RATE)
            for x, y in zip(*(torch.tensor(own[part]).split(BATCH) for part in "xy"), strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(local(x), y).backward()
                optimizer.step()
            for name, values in local.state_dict().items():
                mean[name] = mean[name] + values.double() * len(own["y"]) / total
        state = {n: m if state[n].is_floating_point() else m.round() for n, m in mean.items()}
        local.load_state_dict(state)
        state = copy.deepcopy(local.state_dict())
    final = build()
    final.load_state_dict(state)
    x, y = (torch.tensor(TEST["client_0"][part]) for part in "xy")
    return state, nn.functional.cross_entropy(final.eval()(x), y).item()


def run(build, folder="runs", **flags):
    task = task_of(TRAIN, TEST, TorchModel(build, "cross_entropy", ["accuracy"]))
    usual = {"total_rounds": ROUNDS, "client_batch_size": BATCH, "client_learning_rate": RATE}
    return fedopt.run(task=task, root_output_dir=folder, **usual | flags)


def on_two_threads_and_resumed(build, **flags):
    run(build, "resumed", total_rounds=1, threads=2, experiment_name="a", **flags)
    return run(build, "resumed", threads=2, experiment_name="a", **flags)


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_module_equals_the_plain_loop(name):
    build = seeded(getattr(zoo, name))
    weights, loss = plain_loop(build)
    for result in (run(build, threads=1), on_two_threads_and_resumed(build)):
        for key, values in weights.items():
            assert_allclose(result.params[key], values, atol=1e-5, err_msg=key)
        assert result.final["test/loss"] == pytest.approx(loss, abs=1e-5)
    predicted = result.predict({"x": TEST["client_0"]["x"]})
    chances = predicted.filter(like="probability").to_numpy()[range(30), TEST["client_0"]["y"]]
    assert -np.log(chances).mean() == pytest.approx(loss, abs=1e-4)
