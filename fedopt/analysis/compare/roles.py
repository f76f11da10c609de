"""What the flags' declarations say about the settings that runs recorded.

Plug-ins stay unloaded, since reading somebody's results must never run their code.
"""

from collections.abc import Iterable
from typing import Any

from fedopt.analysis.load.runs import Run
from fedopt.flags.config import as_recorded
from fedopt.flags.resolve import resolve
from fedopt.flags.table import flag_table

_OF_THE_REFERENCE = (
    "metrics_file",
    "rounds_per_profile",
    "rounds_per_train_eval",
    "write_metrics_with_bz2",
)
"""Flags that only google-research/federated has, and that change no result."""


class FlagRoles:
    def __init__(self, runs: Iterable[Run]) -> None:
        table, plain_run = flag_table(), resolve({})
        self.defaults = {name: as_recorded(flag.spec.default) for name, flag in table.items()}
        self._of_every_run = {
            name for name, flag in table.items() if not flag.owners and plain_run.is_logged(name)
        }
        self._roles: dict[str, str] = dict.fromkeys(_OF_THE_REFERENCE, "ignored")
        self._roles |= {name: flag.role for name, flag in table.items()}
        # A role that a plug-in came to declare holds for its earlier runs too.
        recorded = {item for run in runs for item in run.roles.items()}
        self._roles |= sorted(recorded, key=lambda item: (item[1] != "tuning", item))

    def assign(self, name: str, role: str) -> None:
        self._roles[name] = role

    def of(self, name: str, run: Run) -> str:
        if name in self._roles:
            return self._roles[name]
        # A plug-in's flag, in a run that recorded no roles.
        is_of_the_data = name.startswith((f"{run.settings.get('task')}_", "partition_"))
        return "scenario" if is_of_the_data else "tuning"

    def named(self, role: str) -> list[str]:
        return [name for name in self._roles if self._roles[name] == role]

    def value(self, name: str, run: Run) -> Any:
        """None if the flag does not apply. A run that is older than the flag has its default."""
        is_implied = name in self._of_every_run and not run.is_imported
        return run.settings.get(name, self.defaults[name] if is_implied else None)
