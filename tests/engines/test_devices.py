"""Placement and stacking. Logical CPU devices stand in for GPUs, unless there are real ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedopt
from fedopt import tf
from fedopt.engines import devices, runtime
from fedopt.rounds import blocks
from fedopt.rounds.loader import Job
from tests.support import Linear, assert_agree, finish, start, toy_task, warnings_in

DIGITS = {"total_rounds": 3, "clients_per_round": 11}

# Reports on which device each block's sums lie.
TWO_CPUS = """
from fedopt import tf
from fedopt.engines.local import LocalEngine

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
train_block = LocalEngine.train_block

def watched(*arguments):
    trained = partial, _ = train_block(*arguments)
    places = {leaf.backing_device[-5:] for leaf in partial.update["sum"].values()}
    with open("places.txt", "a") as file:
        print(*places, file=file)
    return trained

LocalEngine.train_block = watched
"""


def test_two_devices_share_the_work_and_agree_with_one():
    Path("two_cpus.py").write_text(TWO_CPUS)
    flags = [f"--{name}={value}" for name, value in DIGITS.items()]
    flags += ["--plugin=two_cpus.py", "--devices=cpu:0,cpu:1", "--experiment_name=two"]
    process = start("run", *flags)
    one = fedopt.run(**DIGITS)
    assert finish(process)[::2] == (0, "")
    assert set(Path("places.txt").read_text().splitlines()) == {"CPU:0", "CPU:1"}
    two = fedopt.Result("runs/results/two")
    assert json.loads((two.folder / "run.json").read_text())["devices"] == ["cpu:0", "cpu:1"]
    assert_agree(one, two)


@pytest.mark.parametrize(
    "flags",
    [{"client_optimizer": "adam", "client_learning_rate": 0.01, "client_adam_epsilon": 1e-3}]
    + [
        {"algorithm": name}
        for name in ("fedsgd", "fednova", "scaffold", "mime", "moon", "fedlc", "fedrep")
    ],
    ids=lambda flags: next(iter(flags.values())),
)
def test_stacked_clients_agree_with_clients_one_by_one(flags, backend):
    flags = {**flags, "backend": backend}
    stacked = fedopt.run(**DIGITS, **flags, stack_clients=True, experiment_name="stacked")
    assert_agree(fedopt.run(**DIGITS, **flags, stack_clients=False), stacked)


def test_the_compiled_path_of_accelerators_agrees(monkeypatch):
    plain = fedopt.run(**DIGITS)
    monkeypatch.setattr(devices, "is_accelerator", lambda name: True)
    assert_agree(plain, fedopt.run(**DIGITS, experiment_name="compiled"))


def test_a_client_that_is_not_finite_leaves_its_stack_alone():
    class Stackable(Linear):
        stackable = True

    clients = {"a": ([[1]] * 3, [1] * 3), "b": ([[1]], [np.nan])}
    task = toy_task(clients, {"a": clients["a"]}, Stackable(1))
    result = fedopt.run(task=task, total_rounds=1, client_batch_size=2, stack_clients=True)
    assert result.params["w"] == pytest.approx(0.36)
    assert result.metrics["train/dropped_clients"][1] == 1


@pytest.mark.parametrize("task", ["digits", "emnist_character", "shakespeare_character"])
def test_a_gpu_agrees_with_the_cpu(task):
    runtime.configure()
    if not tf.config.list_logical_devices("GPU"):
        pytest.skip("needs a GPU")
    flags = {"task": task, "use_synthetic_data": task != "digits", "total_rounds": 2}
    assert_agree(fedopt.run(**flags, devices="cpu"), fedopt.run(**flags, experiment_name="gpu"))


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--devices=gpu:99", "--devices names gpu:99, but there is only cpu:0"),
        ("--devices=tpu", "--devices must name devices once each"),
        ("--devices=cpu,cpu:0", "--devices must name devices once each"),
        ("--devices=cpu:0,gpu:0", "--devices mixes CPUs and GPUs"),
    ],
)
def test_a_device_that_is_absent_or_misnamed_is_refused(cli, flag, problem):
    status, _, err = cli("run", flag)
    assert status == 2
    assert problem in err
    assert not Path("runs").exists()


def test_a_gpu_that_the_framework_cannot_use_is_named(backend, monkeypatch, caplog):
    if runtime.of(backend).count_gpus():
        pytest.skip("needs a machine whose GPUs cannot be used")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    fedopt.run(backend=backend, total_rounds=0, devices="cpu", experiment_name="told")
    assert not warnings_in(caplog)
    fedopt.run(backend=backend, total_rounds=0)
    assert "has a GPU, but" in caplog.text and "done on the CPU" in caplog.text


def test_a_run_on_the_cpu_hides_the_gpus(monkeypatch):
    hidden = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *given: hidden.append(given))
    fedopt.run(total_rounds=0)
    assert not hidden
    fedopt.run(total_rounds=0, devices="cpu", experiment_name="cpu")
    assert ([], "GPU") in hidden


def test_a_robust_aggregator_must_fit_on_the_servers_gpu(monkeypatch):
    monkeypatch.setattr(devices, "is_accelerator", lambda name: True)
    monkeypatch.setattr(devices, "least_gpu_memory", lambda: 100_000)  # The model alone fits.
    with pytest.raises(fedopt.InputError, match=r"The server's device, cpu:0, has 0\.0 GiB"):
        fedopt.run(aggregator="median")


@given(st.lists(st.integers(1, 3000), max_size=300), st.integers(0, 5000))
def test_plans_hold_every_client_once_largest_first(sizes, limit):
    jobs = [Job(client) for client in range(len(sizes))]
    plans = [
        plan(jobs, lambda v: sizes[v.client], limit) for plan in (blocks.plan, blocks.plan_stacks)
    ]
    for plan in plans:
        planned = [job for block in plan for job in block]
        assert sorted(planned) == jobs
        assert [sizes[job.client] for job in planned] == sorted(sizes, reverse=True)
    assert all(len(stack).bit_count() == 1 for stack in plans[1])


@given(st.lists(st.text(max_size=2), min_size=1))
def test_folding_in_pairs_keeps_the_order(texts):
    assert blocks.fold_pairwise(str.__add__, texts) == "".join(texts)
