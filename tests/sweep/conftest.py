import contextlib

import pytest

from fedopt.sweep import local
from fedopt.sweep.worker import RequestRunner


@pytest.fixture
def handed_out(monkeypatch):
    """Runs a sweep's jobs in this process, where TensorFlow is warm, and lists them."""
    jobs = []

    class InProcess(RequestRunner):
        def run(self, share):
            jobs.extend(share)
            for job in share:
                yield super().run(job)

    monkeypatch.setattr(local, "executor", lambda *_: contextlib.nullcontext(InProcess()))
    return jobs
