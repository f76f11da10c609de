"""Keeps beside a run's checkpoints what it takes to use its model without its data."""

import json

from fedopt.data.clients import FederatedData
from fedopt.flags.config import Config
from fedopt.records import atomic
from fedopt.rounds.workload import Workload


def keep(config: Config, data: FederatedData, workload: Workload) -> None:
    content = {"backend": workload.backend, "task": config.task.kept(data)}
    atomic.write_text(config.files.checkpoints / "task.json", json.dumps(content))
