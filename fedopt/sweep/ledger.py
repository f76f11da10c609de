"""A sweep's own files, in `sweeps/NAME/` under the output root. Runs never depend on them."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fedopt.errors import InputError, StorageError
from fedopt.records import atomic, locks
from fedopt.records.manifest import FORMAT_VERSION
from fedopt.sweep.jobs import RunEnding

_log = logging.getLogger(__name__)


class Planned(NamedTuple):
    until: int
    """The round that the run is to reach next: a halving's, or its last."""
    total_rounds: int


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @classmethod
    def under(cls, root: Path) -> list["Ledger"]:
        return [cls(plan.parent) for plan in sorted(root.glob("sweeps/*/plan.json"))]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with atomic.storing(self.folder):
            (self.folder / "failures").mkdir(parents=True, exist_ok=True)
            lock = locks.acquire(self.folder / ".lock", 0)
        if lock is None:
            raise InputError(
                f"Another process is running the sweep {self.folder}. "
                "Wait for it, or change the grid's name."
            )
        try:
            yield
        finally:
            lock.release()

    def write_plan(self, runs: Mapping[str, Planned]) -> None:
        content = {"format_version": FORMAT_VERSION, "runs": runs}
        atomic.write_text(self.folder / "plan.json", json.dumps(content))

    def read_plan(self) -> dict[str, Planned]:
        """Empty if the file is damaged. The sweep's next start writes it anew."""
        try:
            runs = json.loads((self.folder / "plan.json").read_bytes())["runs"]
            return {name: Planned(*map(int, rounds)) for name, rounds in runs.items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}

    def failure_file(self, name: str) -> Path:
        """It also tells of a run that failed before, or without, recording that itself."""
        return self.folder / "failures" / f"{name}.txt"

    def note_failure(self, outcome: RunEnding) -> None:
        text = f"{' '.join(outcome.reason.split())}\n\n{outcome.details}"
        try:
            atomic.write_text(self.failure_file(outcome.name), text)
        except StorageError as error:
            # No reason to end the sweep's other runs.
            _log.warning("Cannot note why %s failed: %s", outcome.name, error.__cause__)
