"""PyTorch modules under fedopt, against loops written by hand."""

import copy
import functools
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedopt
from fedopt import InputError, rng, xp
from fedopt.interop import TorchModel
from tests.support import (
    ROOT,
    assert_agree,
    assert_same_run,
    finish,
    label,
    start,
    task_of,
    warnings_in,
)

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.pytorch import modules  # noqa: E402

MODULES = ROOT / "tests" / "pytorch" / "modules.py"
DRAWS = np.random.default_rng(0)


def clients(make, sizes=(7, 12, 4)):
    return {f"client_{i}": make(size) for i, size in enumerate(sizes)}


def vectors(size):
    return {"x": DRAWS.normal(size=(size, 5)).astype(np.float32), "y": DRAWS.integers(3, size=size)}


def images(size):
    return vectors(size) | {"x": DRAWS.normal(size=(size, 2, 7, 7)).astype(np.float32)}


def sentences(size):
    return {name: DRAWS.integers(6, size=(size, 4), dtype=np.int32) for name in "xy"}


def fedavg_by_hand(module, data, rounds, batch):
    for _ in range(rounds):
        states = []
        for records in data.values():
            local = copy.deepcopy(module).train()
            optimizer = torch.optim.SGD(local.parameters(), 0.1, momentum=0.5)
            for x, y in zip(
                *(torch.tensor(records[part]).split(batch) for part in "xy"), strict=True
            ):
                optimizer.zero_grad()
                nn.functional.cross_entropy(local(x).flatten(0, -2), y.flatten().long()).backward()
                optimizer.step()
            states.append(local.state_dict())
        sizes = [len(records["y"]) for records in data.values()]
        means = {
            name: sum(
                size / sum(sizes) * state[name].double()
                for size, state in zip(sizes, states, strict=True)
            )
            for name in states[0]
        }
        module.load_state_dict(
            {name: m.round() if "tracked" in name else m for name, m in means.items()}
        )
    return module.state_dict()


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


@pytest.mark.parametrize(
    ("build", "make"),
    [
        (lambda: modules.mlp((5,), 3), vectors),
        (convolutional, images),
        (lambda: modules.Language(6), sentences),
    ],
    ids=["mlp", "batch norm", "language"],
)
def test_three_rounds_equal_a_loop_written_by_hand(build, make):
    module, data = build(), clients(make)
    before = copy.deepcopy(module.state_dict())
    task = task_of(data, data, TorchModel(lambda: module, "cross_entropy", ["accuracy"]))
    result = fedopt.run(task=task, total_rounds=3, client_batch_size=4, client_sgd_momentum=0.5)
    assert all(torch.equal(module.state_dict()[name], values) for name, values in before.items())
    expected = fedavg_by_hand(module, data, 3, 4)
    assert result.params.keys() == expected.keys()
    for name, values in expected.items():
        assert_allclose(result.params[name], values, atol=1e-5, err_msg=name)


KILLED_AFTER_ROUND_3 = """
import os, signal, sys
from fedopt.experiment.progress import ProgressDisplay as Progress

sys.modules["tensorflow"] = None

def die(_, row):
    if row["round_num"] == 3:
        os.kill(os.getpid(), signal.SIGKILL)

Progress.finished_round = die
"""


def test_batch_norm_and_dropout_repeat_on_any_threads_and_after_a_kill_without_tensorflow():
    flags = {
        "model": f"{MODULES}:noisy",
        "total_rounds": 5,
        "rounds_per_checkpoint": 2,
        "client_batch_size": 4,
    }
    Path("kill.py").write_text(KILLED_AFTER_ROUND_3)
    killed = start("run", *(f"--{k}={v}" for k, v in flags.items()), "--plugin=kill.py")
    one, two = (fedopt.run(**flags, threads=n, root_output_dir=f"threads_{n}") for n in (1, 2))
    assert finish(killed).status == -signal.SIGKILL
    assert_same_run(two, one)
    assert_same_run(fedopt.run(**flags), one)
    assert not np.array_equal(fedopt.run(**flags, seed=2).params["0.bias"], one.params["0.bias"])


@pytest.mark.parametrize(
    "flags",
    [
        {"model": modules.Sampling},
        {
            "model": functools.partial(modules.Language, dropout=0.5),
            "task": "shakespeare_character",
            "use_synthetic_data": True,
        },
    ],
    ids=["attention and sampling", "lstm"],
)
def test_every_kind_of_draw_is_keyed(flags, caplog):
    state = torch.get_rng_state()
    results = [
        fedopt.run(**flags, total_rounds=2, threads=n, root_output_dir=str(n)) for n in (1, 3)
    ]
    assert_same_run(*results)
    assert torch.equal(state, torch.get_rng_state()) and not warnings_in(caplog)


def test_dropout_differs_between_steps_and_keeps_its_rate():
    model = TorchModel(lambda: nn.Sequential(nn.Linear(1, 4000), nn.Dropout(0.25)), "mse")
    with xp.using("torch"):
        model = model.adapted_to(np.ones((1, 1), np.float32), np.ones((1, 4000), np.float32))
        weights = {name: xp.asarray(w) for name, w in model.init(rng.generator(0, "test")).items()}
        kept = [
            model.apply(weights, xp.ones([1, 1]), xp.random.fold_in(7, i), True) != 0
            for i in (0, 0, 1)
        ]
    assert torch.equal(kept[0], kept[1]) and not torch.equal(kept[0], kept[2])
    assert kept[0].float().mean() == pytest.approx(0.75, abs=0.03)


def test_a_lazy_module_that_views_and_changes_its_input_gets_images_channels_first():
    flags = {"task": "emnist_character", "use_synthetic_data": True, "model": f"{MODULES}:Viewing"}
    result = fedopt.run(**flags, total_rounds=2, server_learning_rate=0)
    assert result.params["conv.weight"].shape == (4, 1, 3, 3)
    assert result.metrics["eval/loss"].nunique() == 1


class ByName(nn.Linear):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], 1))


class ByDict(ByName):
    def forward(self, x):
        return super().forward(**x)


@pytest.mark.parametrize("kind", [ByName, ByDict])
def test_inputs_may_be_a_dict(kind):
    data = clients(vectors)
    split = {
        name: {"x": {"left": r["x"][:, :2], "right": r["x"][:, 2:]}, "y": r["y"]}
        for name, r in data.items()
    }

    def run(data, kind):
        task = task_of(data, data, TorchModel(lambda: kind(5, 3), "cross_entropy"), shuffles=True)
        return fedopt.run(
            task=task, total_rounds=2, client_batch_size=3, experiment_name=kind.__name__
        )

    assert_same_run(run(split, kind), run(data, nn.Linear))


def absolute_error(y, outputs):
    return (outputs[:, 0] - y).abs()


@pytest.mark.parametrize(
    ("loss", "outputs", "expected"),
    [
        ("mse", 1, lambda o, y: nn.functional.mse_loss(o[:, 0], y.float())),
        (nn.MSELoss(), 1, lambda o, y: nn.functional.mse_loss(o[:, 0], y.float())),
        (
            "cross_entropy",
            1,
            lambda o, y: nn.functional.binary_cross_entropy_with_logits(o[:, 0], y.float()),
        ),
        (
            nn.CrossEntropyLoss(torch.tensor([1.0, 3.0])),
            2,
            nn.CrossEntropyLoss(torch.tensor([1.0, 3.0])),
        ),
        (absolute_error, 1, lambda o, y: nn.functional.l1_loss(o[:, 0], y.float())),
    ],
)
def test_losses_and_metrics_equal_pytorchs(loss, outputs, expected):
    module, records = nn.Linear(5, outputs), vectors(9)
    records["y"] = (records["y"] % 2).astype(np.int32)
    task = task_of(
        {"a": records},
        {"a": records},
        TorchModel(lambda: module, loss, ["accuracy", absolute_error], "logits"),
    )
    row = fedopt.run(task=task, total_rounds=0).metrics.iloc[0]
    found, y = module(torch.tensor(records["x"])).detach(), torch.tensor(records["y"]).long()
    predicted = found.argmax(1) if outputs > 1 else found[:, 0] > 0
    assert row["test/loss"] == pytest.approx(expected(found, y).item(), rel=1e-6)
    assert row["test/accuracy"] == pytest.approx((predicted == y).float().mean().item())
    assert row["test/absolute_error"] == pytest.approx(absolute_error(y, found).mean().item())


@pytest.mark.parametrize(
    ("model", "flags", "problem"),
    [
        (
            lambda: nn.Linear(60, 10),
            {},
            r"\(batch, 64\) and needs outputs of shape \(batch, 10\)\. It fails on them: mat1",
        ),
        (lambda: nn.Linear(64, 7), {}, r"\(batch, 10\)\. It gives \(batch, 7\)"),
        (lambda: nn.LSTM(64, 10), {}, "returns a tuple, but the loss takes one tensor"),
        (lambda: nn.Linear(64, 10).half(), {}, "must be float32"),
        (lambda: nn.Linear(64, 10).requires_grad_(False), {}, "none to train"),
        (lambda width: nn.Linear(64, width), {}, "missing a required argument: 'width'"),
        (nn.Linear(64, 10), {}, "pass `lambda: model`"),
        (
            lambda: "text",
            {"backend": "torch"},
            "must return a torch.nn.Module or a Keras model, not str",
        ),
        (modules.mlp, {"backend": "tensorflow"}, "--model is for PyTorch"),
        (
            modules.mlp,
            {"task": "emnist_character", "emnist_character_model_id": "2nn"},
            "--model takes the place",
        ),
        (f"{MODULES}:mpl", {}, "Did you mean mlp"),
        (str(MODULES), {}, "must be FILE.py:NAME"),
        (None, {"precision": "bfloat16"}, "only --backend=torch offers"),
    ],
)
def test_a_model_that_does_not_fit_gets_one_message(model, flags, problem):
    with pytest.raises(InputError, match=problem):
        fedopt.run(model=model, **flags)
    assert not Path("runs").exists()


def test_a_model_file_may_move_but_not_change():
    for name in ("first.py", "moved.py"):
        shutil.copy(MODULES, name)
    fedopt.run(model="first.py:mlp", total_rounds=1, experiment_name="x")
    assert (
        fedopt.run(
            model="moved.py:mlp", backend="torch", total_rounds=2, experiment_name="x"
        ).round_num
        == 2
    )
    Path("moved.py").write_text(MODULES.read_text().replace("Tanh", "ReLU"))
    with pytest.raises(InputError, match="--model: its code has changed"):
        fedopt.run(model="moved.py:mlp", total_rounds=3, experiment_name="x")


def test_functions_that_differ_in_a_number_are_different_runs():
    def of_width(width):
        return lambda: nn.Sequential(nn.Linear(64, width), nn.Linear(width, 10))

    assert len({fedopt.run(model=of_width(width), total_rounds=0).name for width in (3, 4, 3)}) == 2


def test_frozen_weights_are_stored_once_and_never_sent():
    flags = {"model": modules.noisy, "freeze": ["0.*", ":batch_norm"], "total_rounds": 2}
    result = fedopt.run(**flags, experiment_name="x")
    start = fedopt.run(**flags | {"total_rounds": 0}).params
    assert [
        name for name in sorted(start) if not np.array_equal(start[name], result.params[name])
    ] == [
        "4.bias",
        "4.weight",
    ]
    assert (
        result.metrics["train/bytes_down"][1]
        == result.metrics["train/bytes_up"][1]
        == 10 * 4 * 2570
    )
    with np.load("runs/checkpoints/x/round_000002.npz") as saved:
        assert not [name for name in saved if "0.weight" in name]
    (stored,) = Path("runs/frozen").iterdir()
    stored.unlink()
    with pytest.raises(InputError, match="run the same command again"):
        _ = fedopt.Result(result.folder).params
    assert_array_equal(
        fedopt.run(**flags, experiment_name="x").params["0.weight"], start["0.weight"]
    )


def test_fedbn_goes_by_the_layers_type_and_keeps_their_statistics():
    fedopt.run(model=modules.noisy, preset="fedbn", total_rounds=1, experiment_name="x")
    with np.load("runs/checkpoints/x/round_000001.npz") as saved:
        own = {name.removeprefix("memory/0/personal/") for name in saved if "personal" in name}
        assert own == {f"1.{name}" for name in nn.BatchNorm1d(1).state_dict()}
        assert not saved["state/weights/1.running_mean"].any()
        assert len(np.unique(saved["memory/0/personal/1.running_mean"], axis=0)) == 10


@pytest.mark.parametrize("algorithm", ["moon", "fedrep"])
def test_a_modules_head_and_features_are_those_of_the_same_built_in_model(algorithm):
    built_in = fedopt.run(algorithm=algorithm, backend="torch", total_rounds=0).params

    def build():
        module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        for layer, name in ((module[0], "dense_1"), (module[2], "output")):
            layer.load_state_dict(
                {
                    "weight": torch.tensor(built_in[f"{name}/kernel"].T),
                    "bias": torch.tensor(built_in[f"{name}/bias"]),
                }
            )
        return module

    ours, theirs = (
        fedopt.run(algorithm=algorithm, total_rounds=4, **flags)
        for flags in ({"backend": "torch"}, {"model": build})
    )
    assert_allclose(theirs.metrics["eval/loss"], ours.metrics["eval/loss"], rtol=1e-5)


def test_a_module_stacks_unless_its_rows_affect_each_other():
    flags = {"model": modules.mlp, "total_rounds": 2}
    assert_agree(
        fedopt.run(**flags), fedopt.run(**flags, stack_clients=True, experiment_name="stacked")
    )
    mixing = nn.Sequential(nn.Linear(64, 10), nn.Softmax(0), nn.Linear(10, 10))
    with pytest.raises(InputError, match="cannot stack"):
        fedopt.run(model=lambda: mixing, stack_clients=True)


@pytest.mark.parametrize("flags", [{"model": modules.mlp}, {"backend": "torch"}], ids=label)
def test_bfloat16_rounds_the_passes_and_keeps_the_weights(flags):
    full, half = (
        fedopt.run(**flags, total_rounds=3, precision=name) for name in ("float32", "bfloat16")
    )
    gap = abs(full.metrics["eval/loss"] - half.metrics["eval/loss"]).max()
    assert 0 < gap < 0.01
    assert {values.dtype for values in half.params.values()} == {np.dtype("float32")}


def test_a_sweep_trains_a_model_file(cli):
    Path("grid.toml").write_text(
        f"[flags]\ntotal_rounds = 2\nmodel = {json.dumps(f'{MODULES}:noisy')}\n"
        "validation_fraction = 0\n"
        "[grid]\nclient_learning_rate = [0.1, 0.03]"
    )
    assert "2 done" in cli("sweep", "grid.toml", "--workers=1").out
    swept = fedopt.Result(next(Path("runs/results").glob("*clr0.1*")))
    assert_same_run(
        swept, fedopt.run(model=f"{MODULES}:noisy", total_rounds=2, root_output_dir="alone")
    )
