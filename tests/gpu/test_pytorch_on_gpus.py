"""PyTorch on real GPUs. These need neither TensorFlow nor any data set."""

import contextlib
import functools
import json
from pathlib import Path

import pytest

import fedopt
from fedopt.rounds.client import ClientSide
from tests.support import assert_agree, finish, label, start

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

from tests.pytorch import modules  # noqa: E402

SYNTHETIC = {"use_synthetic_data": True, "client_learning_rate": 0.01}


def run(devices, name=None, **flags):
    flags = {"backend": "torch", "total_rounds": 3, **flags}
    return fedopt.run(**flags, devices=devices, experiment_name=name or devices.replace(":", "_"))


@pytest.mark.parametrize(
    "flags",
    [{"algorithm": name} for name in fedopt.algorithms.names()]
    + [{"aggregator": name} for name in fedopt.aggregators.names()]
    + [
        {"stack_clients": False},
        {"model": modules.mlp},
        {"server_optimizer": "shampoo", "server_learning_rate": 0.01},
        {"task": "emnist_character", "emnist_character_model_id": "cnn", **SYNTHETIC},
        {"task": "emnist_character", "model": modules.Viewing, **SYNTHETIC},
        {"task": "shakespeare_character", **SYNTHETIC},
        {"task": "shakespeare_character", "model": modules.Language, **SYNTHETIC},
        {"task": "cifar100_image", **SYNTHETIC},
    ],
    ids=label,
)
def test_a_gpu_agrees_with_the_cpu(flags):
    assert_agree(run("cpu", **flags), run("gpu:0", **flags), 1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        {"model": modules.noisy},
        {"model": modules.Sampling},
        {
            "model": functools.partial(modules.Language, dropout=0.5),
            "task": "shakespeare_character",
            **SYNTHETIC,
        },
        {"clip_norm": 0.3, "dp_noise_multiplier": 1, "compression": "quantize"},
    ],
    ids=["dropout", "sampling", "lstm", "privacy"],
)
def test_random_draws_repeat_on_any_threads_and_after_a_resume(flags):
    run("gpu:0", "resumed", total_rounds=1, **flags)
    assert_agree(run("gpu:0", threads=1, **flags), run("gpu:0", "resumed", threads=3, **flags))


@pytest.mark.parametrize(
    "flags", [{}, {"stack_clients": False}, {"model": modules.noisy}], ids=label
)
def test_no_step_waits_for_the_device(flags, monkeypatch):
    step = ClientSide.step

    def strictly(*arguments):
        with contextlib.ExitStack() as stack:
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
            return step(*arguments)

    monkeypatch.setattr(ClientSide, "step", strictly)
    # The mode holds for all threads, so there must be one block, and nothing beside it.
    assert run("gpu:0", threads=1, clients_per_round=1 if flags else 8, **flags).status == "done"


def test_bfloat16_learns_as_float32_does():
    full, half = (
        run("gpu:0", name, precision=name, total_rounds=30) for name in ("float32", "bfloat16")
    )
    assert 0 < abs(full.metrics["eval/loss"] - half.metrics["eval/loss"]).max() < 0.02


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("flags", [{"algorithm": "scaffold"}, {"aggregator": "median"}], ids=label)
def test_two_gpus_agree_with_one(flags):
    assert_agree(run("gpu:0", **flags), run("gpu:0,gpu:1", "two", **flags), 1e-4)


def test_a_run_on_the_cpu_leaves_the_gpus_untouched():
    Path("watch.py").write_text(
        "import atexit, torch\natexit.register(lambda: print('used', torch.cuda.is_initialized()))"
    )
    flags = ["--backend=torch", "--devices=cpu", "--total_rounds=2", "--experiment_name=x"]
    assert "used False" in finish(start("run", *flags, "--plugin=watch.py")).out
    assert json.loads(Path("runs/results/x/run.json").read_text())["devices"] == ["cpu:0"]
