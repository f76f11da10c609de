"""PyTorch on a real GPU, or else on the stand-in. They need no TensorFlow, and no data set."""

import contextlib
import functools
import json
from pathlib import Path

import pytest

import fedopt
from fedopt.interop import TorchModel
from fedopt.rounds.batches import BatchPasses
from tests.support import FIXTURES, assert_agree, finish, label, start, toy_task, with_needs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")
real = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")

from tests.pytorch import modules, scripts  # noqa: E402

SYNTHETIC = {"use_synthetic_data": True, "client_learning_rate": 0.01}
SHAKESPEARE = {
    "task": "shakespeare_character",
    "shakespeare_character_sequence_length": 4,
    "max_elements_per_client": 1,
    **SYNTHETIC,
}
HOSPITALS = str(FIXTURES / "inputs" / "csv-per-client")


def run(devices, name=None, **flags):
    flags = {
        "backend": "torch",
        "total_rounds": 2,
        "max_elements_per_client": 30,
        **with_needs(flags),
    }
    if flags.get("algorithm") in ("central", "pfedme", "local"):
        flags |= {"task": "tabular", "data_path": HOSPITALS, "tabular_label_column": "outcome"}
        del flags["max_elements_per_client"]
    return fedopt.run(**flags, devices=devices, experiment_name=name or devices.replace(":", "_"))


@pytest.mark.parametrize(
    "flags",
    [{"algorithm": name} for name in fedopt.algorithms.names()]
    + [{"aggregator": name} for name in fedopt.aggregators.names()]
    + [
        {"protocol": name, "client_speeds": "lognormal", "model": modules.noisy}
        for name in fedopt.protocols.names()
    ]
    + [
        {"stack_clients": False},
        {"stack_clients": False, "algorithm": "scaffold", "client_epochs_per_round": 2},
        {"stack_clients": False, "client_optimizer": "adam", "client_learning_rate": 0.001},
        {"stack_clients": False, "aggregator": "median", "log_clients": True},
        {"model": modules.mlp, "clip_norm": 0.1, "log_clients": True},
        {"model": modules.noisy, "personal_weights": ":batch_norm"},
        {"compression": "top_k", "compression_error_feedback": True},
        {"corruption": "alie", "corrupted_fraction": 0.3, "alie_z": 1},
        {"data": scripts.data, "model": scripts.build, "evaluate": scripts.hits},
        {
            "data": scripts.data,
            "model": scripts.build,
            "client_optimizer": scripts.adamw,
            "client_learning_rate": 0.01,
        },
        {
            "model": modules.mlp,
            "dp_unit": "example",
            "dp_noise_multiplier": 0,
            "clip_norm": 1,
            "dp_seed": 1,
        },
        {"client_optimizer": "muon", "client_learning_rate": 0.02},
        {"task": "synthetic"},
        {"task": "tabular", "data_path": HOSPITALS, "tabular_label_column": "outcome"},
        {"task": "emnist_autoencoder", **SYNTHETIC},
        {"task": "emnist_character", **SYNTHETIC},
        {"task": "stackoverflow_tag", **SYNTHETIC},
        {"server_optimizer": "shampoo", "server_learning_rate": 0.01},
        {"task": "emnist_character", "emnist_character_model_id": "cnn", **SYNTHETIC},
        {"task": "emnist_character", "model": modules.Viewing, **SYNTHETIC},
        SHAKESPEARE,
        {"model": modules.Language, **SHAKESPEARE},
        {"task": "cifar100_image", "total_rounds": 1, **SYNTHETIC},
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
        {"model": functools.partial(modules.Language, dropout=0.5), **SHAKESPEARE},
        {"clip_norm": 0.3, "dp_noise_multiplier": 1, "dp_seed": 1, "compression": "quantize"},
    ],
    ids=["dropout", "sampling", "lstm", "privacy"],
)
def test_random_draws_repeat_on_any_threads_and_after_a_resume(flags):
    run("gpu:0", "resumed", total_rounds=1, **flags)
    assert_agree(run("gpu:0", threads=1, **flags), run("gpu:0", "resumed", threads=3, **flags))


@pytest.mark.parametrize(
    "flags", [{}, {"stack_clients": False}, {"aggregator": "median"}], ids=label
)
def test_a_client_that_is_not_finite_is_left_out(flags):
    clients = {"a": ([[1], [2]], [1, 2]), "b": ([[1e30]] * 3, [1] * 3), "c": ([[3]], [1])}
    model = TorchModel(lambda: torch.nn.Linear(1, 1), "mse")
    task = toy_task(clients, {"a": clients["a"]}, model)
    flags = flags | {"task": task, "client_learning_rate": 0.01, "divergence_dropped_fraction": 1}
    result = run("gpu:0", **flags)
    assert result.metrics["train/dropped_clients"].tolist()[1:] == [1, 1]
    assert_agree(run("cpu", **flags), result, 1e-4)


@pytest.mark.parametrize(("name", "objective"), [("like_qwen", "chat"), ("t5", "seq2seq")])
def test_generation_agrees_with_the_cpu(language_flags, tiny, name, objective):
    flags = {"pretrained": tiny(name), "text_objective": objective, "text_prompt_column": "prompt"}
    flags |= {
        "metrics": "rouge_l",
        "max_new_tokens": 3,
        "total_rounds": 1,
        "client_lora_ranks": "2,4",
    }
    results = [run(devices, **language_flags | flags) for devices in ("cpu", "gpu:0")]
    assert len({(result.folder / "generations.csv").read_text() for result in results}) == 1
    assert results[1].metrics["test/loss"][1] == pytest.approx(
        results[0].metrics["test/loss"][1], rel=1e-3
    )


def test_a_pretrained_model_agrees_with_the_cpu(language_flags):
    flags = language_flags | {"total_rounds": 1, "client_learning_rate": 0}
    on_cpu, on_gpu = (run(device, **flags).metrics["eval/loss"] for device in ("cpu", "gpu:0"))
    assert on_gpu.tolist() == pytest.approx(on_cpu.tolist(), rel=1e-4)


@real
@pytest.mark.parametrize(
    "flags", [{}, {"stack_clients": False}, {"model": modules.noisy}], ids=label
)
def test_no_step_waits_for_the_device(flags, monkeypatch):
    step = BatchPasses._gradient

    def strictly(*arguments):
        with contextlib.ExitStack() as stack:
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
            return step(*arguments)

    monkeypatch.setattr(BatchPasses, "_gradient", strictly)
    # The mode holds for all threads, so there must be one block, and nothing beside it.
    assert run("gpu:0", threads=1, clients_per_round=1 if flags else 8, **flags).status == "done"


@real
def test_bfloat16_learns_as_float32_does():
    full, half = (
        run("gpu:0", name, precision=name, total_rounds=30) for name in ("float32", "bfloat16")
    )
    assert 0 < abs(full.metrics["eval/loss"] - half.metrics["eval/loss"]).max() < 0.02


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("flags", [{"algorithm": "scaffold"}, {"aggregator": "median"}], ids=label)
def test_two_gpus_agree_with_one(flags):
    assert_agree(run("gpu:0", **flags), run("gpu:0,gpu:1", "two", **flags), 1e-4)


@real
def test_a_run_on_the_cpu_leaves_the_gpus_untouched():
    Path("watch.py").write_text(
        "import atexit, torch\natexit.register(lambda: print('used', torch.cuda.is_initialized()))"
    )
    flags = ["--backend=torch", "--devices=cpu", "--total_rounds=2", "--experiment_name=x"]
    assert "used False" in finish(start("run", *flags, "--plugin=watch.py")).out
    assert json.loads(Path("runs/results/x/run.json").read_text())["devices"] == ["cpu:0"]
