"""Run one experiment, or resume it.

usage: fedopt run [--flag=value ...]

With no flags: FedAvg on the built-in digits. The same command again resumes the run, and a
higher --total_rounds extends it. Each optimizer, schedule, task, algorithm and aggregator has
flags of its own: see `fedopt list`, or `fedopt list optimizers adam`.
"""

import contextlib
import csv
import os
from collections.abc import Sequence
from pathlib import Path

from fedopt.cli.help import command_help, wants_help
from fedopt.experiment.storage.stored import asked
from fedopt.flags.general import Starting
from fedopt.flags.parsing import load_plugins, parse_run
from fedopt.flags.resolve import DEFAULT_RATES
from fedopt.flags.sections import FlagGroup
from fedopt.flags.table import Flag, flag_table, group_flags
from fedopt.metrics import base_of
from fedopt.records.layout import RunFiles
from fedopt.records.result import StoredResult

_DIVERGED = 3
_COMMON_FLAGS = (
    "task",
    "data_path",
    "model",
    "algorithm",
    "total_rounds",
    "clients_per_round",
    "client_batch_size",
    "client_learning_rate",
    "server_optimizer",
    "server_learning_rate",
    "seed",
    "experiment_name",
)


def main(arguments: Sequence[str]) -> int:
    if wants_help(arguments):
        load_plugins(arguments)
        print(_help())
        return 0
    config, start = asked(parse_run(arguments))
    # Loaded late, so that a flag error comes at once.
    from fedopt.experiment.loop import execute
    from fedopt.experiment.progress import ProgressDisplay

    with contextlib.closing(ProgressDisplay()) as progress:
        result = execute(config, progress, start=start)
    files = RunFiles.holding(result.folder)
    if result.status == "diverged":
        print(f"{result.name} diverged {result.reason}. Try lower learning rates.")
    else:
        state = "is done" if progress.has_started else "was done already"
        print(f"{result.name} {state}: {result.round_num} rounds{_final_test(files, result)}.")
    for label, folder in [
        ("results", files.results),
        ("checkpoints", files.checkpoints),
        ("TensorBoard", files.logdir),
    ]:
        shown = os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else folder
        print(f"  {label:13}{shown}")
    return _DIVERGED if result.status == "diverged" else 0


def _is_general(flag: Flag) -> bool:
    """Flags that several components share, such as the schedules', are as good as general."""
    return len(flag.owners) != 1 or not flag.name.count(flag.owners[0].component)


def _help() -> str:
    table = flag_table()
    flags = [flag for flag in table.values() if _is_general(flag)]
    group = FlagGroup("start", "A stored run", Starting)
    flags += group_flags(group).values()
    rates = {f"{side}_learning_rate": rate for side, rate in DEFAULT_RATES.items()}
    return command_help(__doc__, flags, [table[name] for name in _COMMON_FLAGS], **rates)


def _final_test(files: RunFiles, result: StoredResult) -> str:
    group = "test" if result.hparams["metrics_format"] == "fedopt" else "eval"
    # A file that the user has edited since costs only these figures.
    with contextlib.suppress(ValueError, csv.Error), files.metrics.open(newline="") as file:
        *_, last = csv.DictReader(file)
        tested = (column for column in filter(None, last) if column.startswith(f"{group}/"))
        cells = {column.partition("/")[2]: last[column] for column in tested}
        shown = {n: c for n, c in cells.items() if base_of(n) == n and not n.startswith("num_")}
        return "".join(f", test {name} {float(cell):.4g}" for name, cell in shown.items() if cell)
    return ""
