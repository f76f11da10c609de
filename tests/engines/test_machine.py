import os
import sys
from pathlib import Path

import pytest

from fedopt import machine
from fedopt.engines import runtime


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "1000"}, 3, 1000),
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "500",
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "max 100000",
            },
            64,
            500,
        ),
        (
            "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "700",
            },
            1,
            700,
        ),
        (
            "4:cpu:/\n3:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9",
            },
            64,
            9,
        ),
    ],
    ids=["container", "slurm", "version 1", "no quota"],
)
def test_the_limits_of_a_container_or_a_job_count(groups, files, cores, memory, monkeypatch):
    for name, text in {**files, "own": groups}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", Path())
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (machine.available_cores(), machine.total_memory()) == (cores, memory)


@pytest.mark.parametrize(("is_ours", "visible"), [(False, "3"), (True, "")])
def test_a_cpu_run_hides_the_gpus_only_from_a_process_of_our_own(is_ours, visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setattr(runtime, "_is_claimed", is_ours)
    with runtime.ready_for_tensorflow(uses_gpus=False):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
