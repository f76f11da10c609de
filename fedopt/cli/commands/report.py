"""Compare the methods in some runs: tables, plots and one HTML page.

usage: fedopt report DIR... [--out=DIR] [--flag=value ...]

Each DIR is searched for runs: ours, those of google-research/federated, and CSV files with a round
column. In each scenario, each method's best setting is picked by its mean over seeds; a diverged
or stopped run never wins. A metric is written like train/loss. Put min: or max: before your own.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render.words import one_line
from fedopt.cli.help import command_help, wants_help
from fedopt.errors import InputError
from fedopt.flags.parsing import flags_of, parse

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    flags = flags_of(ReportSettings)
    if wants_help(arguments):
        print(command_help(__doc__, flags.values()))
        return 0
    given, places = parse(arguments, flags)
    asked = ReportSettings.from_flags(given)
    if not places:
        raise InputError("Name a folder that holds runs, as in `fedopt report runs`.")
    # Loaded late, so that a flag error comes at once.
    from fedopt.analysis.compare import differences
    from fedopt.analysis.render import files, markup

    contents = files.write_report(places, asked)
    print(markup.as_plain_text(contents.main_tables), end="\n\n", flush=True)
    for section in contents.sections:
        if ties := differences.ties_sentence(section.differences):
            print(one_line(f"{section.table.title}: {ties}"), flush=True)
    for warning in contents.warnings:
        _log.warning("%s", one_line(warning))
    print(f"{contents.tally}. Open {Path(str(asked.out)).expanduser() / files.PAGE}")
    return 0
