"""What goes to a worker and what comes back, both as JSON."""

import json
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol


class RunRequest(NamedTuple):
    """A run, or its stretch up to `stop_after`."""

    name: str
    flags: dict[str, Any]
    labels: dict[str, str]
    stop_after: int | None
    code: dict[str, str]
    """The digests of the user's code that the name stands for."""


class RunEnding(NamedTuple):
    name: str
    status: str
    """done, stopped, diverged or failed."""
    reason: str = ""
    details: str = ""
    """A traceback, for a failure that we did not foresee."""
    warnings: Sequence[str] = ()


class Executor(Protocol):
    def run(self, jobs: Sequence[RunRequest]) -> Generator[RunEnding, None, None]:
        """One outcome for each job, as they end."""


def to_line(message: RunRequest | RunEnding) -> str:
    return json.dumps(message._asdict()) + "\n"


def job_from(line: str) -> RunRequest:
    return RunRequest(**json.loads(line))


def outcome_from(line: str) -> RunEnding:
    return RunEnding(**json.loads(line))
