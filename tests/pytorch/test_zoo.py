"""Whatever a module does to itself, a run equals the plain loop."""

import copy
import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError
from fedopt.interop import TorchModel
from tests.support import assert_same_run, label, task_of

torch = pytest.importorskip("torch")
nn = torch.nn

from fedopt.engines.torch import replay  # noqa: E402
from tests.pytorch import zoo  # noqa: E402

DRAWING = ["PyRandom", "Rand", "RandBig"]
CLASSES = [name for name, value in vars(zoo).items() if isinstance(value, type)]
REPEATABLE = [name for name in (*CLASSES, "scripted") if name not in (*DRAWING, "STE")]
BATCH, RATE, ROUNDS = 4, 0.03, 3


def rows(draws, size):
    """Large enough to pass the zoo's thresholds now and then."""
    x = (draws.random((size, 64)) * draws.choice([1, 6], (size, 1))).astype(np.float32)
    return {"x": x, "y": draws.integers(10, size=size)}


DRAWS = np.random.default_rng(0)
TRAIN = {f"client_{i}": rows(DRAWS, size) for i, size in enumerate((13, 22, 8))}
TEST = {"client_0": rows(DRAWS, 30)}


@pytest.fixture(autouse=True)
def _eager_to_replay(monkeypatch):
    monkeypatch.setattr(replay, "_CALLS_BEFORE_RECORDING", 2)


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
                # Added one by one, a bag's 256 entries would each be rounded.
                for weight in (w for w in local.parameters() if w.grad is not None):
                    weight.grad = weight.grad.to_dense()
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
        assert result.metrics["test/loss"].iloc[-1] == pytest.approx(loss, abs=1e-5)
    predicted = result.predict({"x": TEST["client_0"]["x"]})
    chances = predicted.filter(like="probability").to_numpy()[range(30), TEST["client_0"]["y"]]
    assert -np.log(chances).mean() == pytest.approx(loss, abs=1e-4)


class NumpyRandom(zoo.Base):
    def mid(self, h):
        return h * np.random.uniform(0.5, 1) if self.training and len(h) == 1 else h


class RareTorchRandom(zoo.Base):
    def mid(self, h):
        return h + torch.randn_like(h) if self.training and len(h) == 2 else h


@pytest.mark.parametrize(
    "kind", [*(getattr(zoo, name) for name in DRAWING), NumpyRandom, RareTorchRandom]
)
def test_a_module_that_draws_repeats(kind):
    flags = {"client_batch_size": 5, "client_epochs_per_round": 4}
    if kind is NumpyRandom:
        flags["client_batch_size"] = 4
    result = run(seeded(kind), threads=1, **flags)
    assert_same_run(on_two_threads_and_resumed(seeded(kind), **flags), result)
    undrawn = run(seeded(zoo.Base), "undrawn", **flags)
    assert not np.allclose(result.params["b.weight"], undrawn.params["b.weight"], atol=1e-5)


def test_dittos_own_model_has_its_own_attributes():
    """Its shared model is FedAvg's, whose counter the other's passes must not advance."""
    build = seeded(zoo.Warmup)
    result = run(build, algorithm="ditto", client_weighting="examples")
    for name, values in plain_loop(build)[0].items():
        assert_allclose(result.params[name], values, atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "fedsgd", "client_learning_rate": None},
        {"algorithm": "mime"},
        {"algorithm": "feddyn"},
        {"algorithm": "fedrep"},
        {"algorithm": "moon"},
        {"algorithm": "pfedme"},
        {"finetune_epochs": 1},
        {"personal_weights": ["a.*"]},
    ],
    ids=label,
)
def test_no_method_lets_a_module_write_to_the_servers_weights(flags):
    result = run(seeded(zoo.DataDecay), threads=1, **flags)
    assert_same_run(on_two_threads_and_resumed(seeded(zoo.DataDecay), **flags), result)


class Centred(zoo.Base):
    def setup(self):
        self.centre = nn.Parameter(torch.zeros(16), requires_grad=False)

    def mid(self, h):
        if self.training and len(h) == 1:
            self.centre.data = h.detach().mean(0)
        return h - self.centre


class Thawing(zoo.Base):
    def mid(self, h):
        self.a.requires_grad_(len(h) > 1)
        return h


class Growing(zoo.Base):
    def setup(self):
        self.register_buffer("seen", torch.zeros(1))

    def mid(self, h):
        self.seen = torch.zeros(len(h))
        return h


class Closure(zoo.Base):
    def setup(self):
        self.mid = lambda h: h * self.b.weight.sum()


class Masked(zoo.Base):
    def setup(self):
        self.a.weight.register_hook(lambda gradient: gradient * 0)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Centred, "changes `centre`, which is frozen"),
        (Thawing, "switches `requires_grad` of `a.weight`"),
        (Growing, "changes the shape of `seen`"),
        (Closure, "still uses the original's `b.weight`"),
        (Masked, "a.weight has a hook"),
    ],
)
def test_what_the_server_cannot_follow_is_refused_by_name(kind, message):
    with pytest.raises(InputError, match=message):
        run(seeded(kind))


def test_privacy_refuses_a_buffer_that_no_trial_moves():
    private = {"clip_norm": 1.0, "dp_noise_multiplier": 1.0}
    with pytest.raises(InputError, match="buffer `top`"):
        run(seeded(zoo.RunMaxAssign), **private)
    assert run(seeded(zoo.RunMaxAssign), freeze=["top"], **private).params["top"] == 2


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("Base", "steps: replayed"),
        ("CopiedInput", "steps: replayed"),
        ("Counter", "plain, not replayed, as the module changes `n`"),
        ("OwnRng", "holds a Generator in `rng`"),
        ("PyRandom", "uses `random`"),
        ("Branch", "cannot be traced"),
        ("OldSpectral", "has a hook on `a`"),
    ],
)
def test_the_run_says_which_path_it_took(name, path, caplog):
    with caplog.at_level(logging.INFO, "fedopt"):
        run(seeded(getattr(zoo, name)), total_rounds=1)
    assert path in caplog.text
