"""Show the state and progress of each run.

usage: fedopt status [DIR]

DIR is a --root_output_dir, by default runs. Runs that need attention come last.
"""

import collections
from collections.abc import Sequence
from pathlib import Path

from fedopt.analysis.render.words import counted, one_line
from fedopt.cli.help import command_help, wants_help
from fedopt.errors import InputError
from fedopt.experiment.progress import duration
from fedopt.flags.general import Output
from fedopt.flags.parsing import parse
from fedopt.sweep.status import RunStatus, seconds_left, survey

_LONGEST_REASON = 300


def main(arguments: Sequence[str]) -> int:
    if wants_help(arguments):
        print(command_help(__doc__, []))
        return 0
    _, folders = parse(arguments, {})
    if len(folders) > 1:
        raise InputError(f"`fedopt status` takes one folder, not {len(folders)}.")
    runs = survey(Path(folders[0] if folders else Output.root_output_dir).expanduser())
    rows = [(run.state, _progress(run), run.name, _remark(run)) for run in runs]
    state, progress, name = (max((len(row[i]) for row in rows), default=0) for i in range(3))
    for row in rows:
        print(
            one_line(f"{row[0]:{state}}  {row[1]:>{progress}}  {row[2]:{name}}  {row[3]}").rstrip()
        )
    summary = tally([run.state for run in runs])
    if (seconds := seconds_left(runs)) is not None:
        is_halving = any(run.until not in (None, run.total_rounds) for run in runs)
        summary += f" About {duration(seconds)} {'to the next halving' if is_halving else 'left'}."
    print(summary)
    return 0


def tally(states: Sequence[str]) -> str:
    counts = ", ".join(f"{n:,} {state}" for state, n in collections.Counter(states).items())
    return f"{counted(len(states), 'run')}: {counts or 'none yet'}."


def brief(reason: str) -> str:
    words = one_line(" ".join(reason.split())).rstrip()
    return words if len(words) <= _LONGEST_REASON else f"{words[:_LONGEST_REASON]}..."


def _progress(run: RunStatus) -> str:
    return "" if run.total_rounds is None else f"{run.round_num}/{run.total_rounds}"


def _remark(run: RunStatus) -> str:
    if run.seconds_per_round is None:
        return brief(run.reason)
    return f"{duration(run.rounds_left * run.seconds_per_round)} left"
