"""Run a grid of experiments, or resume it.

usage: fedopt sweep GRID.toml [--flag=value ...]

Every point is checked before any starts. The same command again skips what is done, resumes what
was cut off and retries what failed. Any flag of `fedopt run` may be given, and overrides the file.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedopt.analysis.render.words import one_line
from fedopt.cli.commands.status import brief, tally
from fedopt.cli.help import command_help, wants_help
from fedopt.errors import InputError
from fedopt.experiment.progress import duration
from fedopt.flags import parsing
from fedopt.flags.table import flag_table
from fedopt.settings import Settings, setting
from fedopt.sweep import grid, options
from fedopt.sweep.campaign import Campaign, SweepObserver, settled
from fedopt.sweep.jobs import RunEnding
from fedopt.sweep.source import FileSource
from fedopt.sweep.status import STATES


@dataclass(frozen=True)
class _Command(Settings):
    dry_run: bool = setting(False, "Check the grid and list its runs, but start none.")


class _Progress(SweepObserver):
    def started(self, runs: int, settled: int, rung: int | None) -> None:
        self._runs, self._ended, self._rung, self._start = runs, 0, rung, time.monotonic()
        goal = "" if rung is None else f" up to round {rung}"
        skipped = f" ({settled:,} more need no training)" if settled else ""
        print(f"Runs to train{goal}: {runs:,}{skipped}", flush=True)

    def ended(self, outcome: RunEnding) -> None:
        self._ended += 1
        parts = [f"{self._ended:>{len(str(self._runs))}}/{self._runs}", outcome.name]
        if outcome.status == "stopped":
            parts.append(f"at round {self._rung}")
        else:
            parts.append(f"{outcome.status} {brief(outcome.reason)}".strip())
        if self._ended < self._runs:
            pace = (time.monotonic() - self._start) / self._ended
            parts.append(f"({duration(pace * (self._runs - self._ended))} left)")
        print("  ".join(parts), flush=True)


def main(arguments: Sequence[str]) -> int:
    own_flags = parsing.flags_of(_Command) | options.FLAGS
    if wants_help(arguments):
        where = [flag for flag in flag_table().values() if flag.section.attribute == "execution"]
        print(command_help(__doc__, [*own_flags.values(), *where]))
        return 0
    grid.refuse_flags_of_one_run(w[2:].partition("=")[0] for w in arguments if w.startswith("--"))
    source = FileSource(Path(_grid_file(arguments)).expanduser())
    parsing.load_plugins(arguments)
    grid.load_plugins(source)
    given, positional = parsing.parse(arguments, flag_table() | own_flags)
    if len(positional) != 1:
        raise InputError(f"Give one grid file, and flags as --name=value, not {positional}.")
    campaign = Campaign(grid.Grid(source, given))
    return _list(campaign) if given.get("dry_run") else _run(campaign)


def _grid_file(arguments: Sequence[str]) -> str:
    """It is needed before the flags can be parsed, as its plug-ins define some."""
    words = [word for word in arguments if not word.startswith("-")]
    if not words:
        raise InputError("Name a grid file: fedopt sweep GRID.toml")
    return next((word for word in words if word.endswith(".toml")), words[0])


def _list(campaign: Campaign) -> int:
    states = []
    for point in campaign.points:
        outcome = settled(point)
        states.append(outcome.status if outcome else "to run")
        varied = " ".join(f"{name}={_shown(value)}" for name, value in point.varied.items())
        print(one_line(f"{states[-1]:8}  {point.name}  {varied}").rstrip())
    rounds = sum(point.total_rounds for point in campaign.points)
    print(f"{tally(states)} They have {rounds:,} rounds in all.")
    return 0


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _run(campaign: Campaign) -> int:
    outcomes = campaign.run(_Progress()).values()
    failed = [outcome for outcome in outcomes if outcome.status == "failed"]
    for outcome in failed:
        print(f"{outcome.name} failed: {brief(outcome.reason)}")
    print(tally(sorted((outcome.status for outcome in outcomes), key=STATES.index)))
    if edit := campaign.edit_since_start():
        print(edit)
        return 1
    if failed:
        print(
            f"Details are in {campaign.ledger.folder / 'failures'}. The same command retries them."
        )
        return 1
    print(f"`fedopt report {campaign.points[0].config.output.root_output_dir}` compares them.")
    return 0
