"""How the runs under an output root stand, from their files alone."""

import csv
import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedopt.analysis.load import manifests, versions
from fedopt.analysis.load.runs import Run
from fedopt.errors import InputError
from fedopt.records import layout
from fedopt.sweep.ledger import Ledger

STATES = (
    *("outdated", "done", "stopped", "diverged"),
    *("waiting", "interrupted", "unknown", "failed", "running"),
)
_TAIL_BYTES = 16_384


@dataclass
class RunStatus:
    name: str
    state: str
    round_num: int = 0
    total_rounds: int | None = None
    reason: str = ""
    until: int | None = None
    """The round that it is on its way to, if it is running or a running sweep will come to it."""
    seconds_per_round: float | None = None
    stored: Run | None = None
    """As a report sees it, if its run.json is sound."""

    @property
    def rounds_left(self) -> int:
        return max((self.until or 0) - self.round_num, 0)


def survey(root: Path) -> list[RunStatus]:
    """Every run, with those that need attention last."""
    ledgers = Ledger.under(root)
    if not (root / "results").is_dir() and not ledgers:
        raise InputError(f"{root} holds no runs. Name a --root_output_dir, such as runs.")
    runs = {run.name: run for run in (_read(root, name) for name in _names(root / "results"))}
    for ledger in ledgers:
        _add_plan(root, ledger, runs)
    stored = [run.stored for run in runs.values() if run.stored]
    for older, reason in versions.outdated(stored).items():
        if (run := runs[older.name]).state != "running":
            run.state, run.reason, run.until = "outdated", reason, None
    return sorted(runs.values(), key=lambda run: (STATES.index(run.state), run.name))


def seconds_left(runs: Sequence[RunStatus]) -> float | None:
    """For all that is running or due, at the pace and on the workers of those that are running."""
    running = [run for run in runs if run.state == "running"]
    paces = [run.seconds_per_round for run in running if run.seconds_per_round]
    if not paces:
        return None
    usual = statistics.fmean(paces)
    times = [run.rounds_left * (run.seconds_per_round or usual) for run in runs]
    return max(sum(times) / len(running), *times)


def _names(results: Path) -> Iterator[str]:
    for folder, _, files in os.walk(results):
        if layout.MANIFEST_FILE in files or layout.HPARAMS_FILE in files:
            yield Path(folder).relative_to(results).as_posix()


def _read(root: Path, name: str) -> RunStatus:
    files = layout.RunFiles(root, name)
    if not files.manifest.exists():
        return RunStatus(name, "unknown", reason=f"it has no {layout.MANIFEST_FILE}")
    try:
        manifest = manifests.read(files.manifest)
        is_gone = manifest.status == "running" and not layout.is_locked(files.results)
        if is_gone:
            # It may have ended in between.
            manifest = manifests.read(files.manifest)
    except InputError as error:
        return RunStatus(name, "unknown", reason=str(error))
    total = manifest.settings["total_rounds"]
    run = RunStatus(name, manifest.status, manifest.round_num, total, manifest.reason)
    run.stored = manifests.run_of(name, files.results, manifest)
    if run.state == "running":
        _read_progress(files.metrics, run)
        if is_gone:
            run.state, run.reason = layout.unrecorded_ending(files.results)
            run.seconds_per_round = None
        else:
            run.until = total
    return run


def _read_progress(metrics: Path, run: RunStatus) -> None:
    """Takes the round and the pace from the last whole lines, if there are any."""
    try:
        with metrics.open("rb") as file:
            header = file.readline()
            start = max(file.tell(), metrics.stat().st_size - _TAIL_BYTES)
            file.seek(start - 1)
            lines = file.read().split(b"\n")[1:-1]
        rows = list(csv.DictReader(line.decode() for line in (header, *lines)))
        run.round_num = int(rows[-1]["round_num"])
        times = ([row["time/train_seconds"], row["time/eval_seconds"]] for row in rows)
        seconds = [float(train) + float(other or 0) for train, other in times if train]
        # The first round is slow, as it prepares the graphs.
        run.seconds_per_round = statistics.fmean(seconds[1:] or seconds)
    except (OSError, LookupError, TypeError, ValueError, csv.Error):
        return


def _add_plan(root: Path, ledger: Ledger, runs: dict[str, RunStatus]) -> None:
    plan = ledger.read_plan()
    is_active = any(runs[name].state == "running" for name in plan if name in runs)
    for name, planned in plan.items():
        run = runs.setdefault(name, RunStatus(name, "waiting"))
        if run.state in ("done", "stopped") and run.round_num < planned.until:
            run.state, run.reason = "waiting", ""
        if run.state == "waiting":
            run.total_rounds = planned.total_rounds
        if run.state in ("waiting", "interrupted") and (why := _failure(root, ledger, name)):
            run.state, run.reason = "failed", why
        if is_active and run.state in ("waiting", "interrupted", "running"):
            run.until = planned.until


def _failure(root: Path, ledger: Ledger, name: str) -> str | None:
    """The sweep's note of a failure, unless the run has gone on since."""
    note, manifest = ledger.failure_file(name), layout.RunFiles(root, name).manifest
    try:
        if manifest.exists() and manifest.stat().st_mtime > note.stat().st_mtime:
            return None
        return note.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    except OSError:
        return None
