import contextlib

import pytest

from fedopt.engines.ray import cluster as ray_cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.sweep import jobs, ray


def test_a_worker_that_cannot_use_its_gpu_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    allotment = ray_cluster.Allotment(workers=1, cpus=1, gpus=1)
    with contextlib.closing(ray._Host(allotment, str(tmp_path))) as host:
        line, _ = host.run(jobs.to_line(jobs.RunRequest("a", {"total_rounds": 1}, {}, None, {})))
    outcome = jobs.outcome_from(line)
    assert outcome.status == "failed" and "gpu:0" in outcome.reason


@pytest.mark.parametrize(
    ("settings", "workers", "device"),
    [({}, 2, "gpu:0"), ({"devices": "cpu"}, 8, "cpu:0"), ({"engine": "tff"}, 8, "cpu:0")],
)
def test_only_workers_that_want_a_gpu_are_given_one(settings, workers, device):
    allotment = ray_cluster._allot({"CPU": 8.0, "GPU": 2.0}, ExecutionSettings(**settings), 1)
    assert (allotment.workers, allotment.device) == (workers, device)
