"""Whether a run's CSV files are still as it left them."""

import hashlib
from pathlib import Path

from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest

AT_REST = ("done", "diverged", "stopped")


def _digest(path: Path) -> str:
    # Git on Windows changes the line ends, which loses nothing.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def tables_of(files: RunFiles, status: str) -> list[Path]:
    return [files.metrics, files.hparams, *([files.client_metrics] if status == "done" else [])]


def digests(files: RunFiles, status: str) -> dict[str, str]:
    if status not in AT_REST:
        return {}
    return {path.name: _digest(path) for path in tables_of(files, status) if path.exists()}


def is_cut(path: Path, run: Manifest) -> bool:
    """Whether a metrics file lacks rows that the run wrote, or ends in the middle of one."""
    content = path.read_bytes()
    lines = run.round_num + 2  # With the header and round 0.
    if run.status == "diverged" and run.reason.startswith(f"in round {run.round_num + 1},"):
        lines += 1
    return content.count(b"\n") < lines or not content.endswith(b"\n")


def is_altered(path: Path, run: Manifest) -> bool:
    """For a file that exists."""
    return run.status in AT_REST and _digest(path) != run.tables.get(path.name)


def are_whole(files: RunFiles, run: Manifest) -> bool:
    return all(path.exists() and not is_altered(path, run) for path in tables_of(files, run.status))
