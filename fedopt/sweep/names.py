"""What a sweep's runs are called, and how each is found again."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

from fedopt.analysis.load import manifests
from fedopt.analysis.sweeps import RATES
from fedopt.flags.config import Config

_NAMED_PARTS = ("algorithm", "server_optimizer")
_MOST_BYTES_OF_A_PART = 60
_MAY_DIFFER = {"total_rounds", "clients_per_round", "dp_delta"}
"""A run can be extended, and the other two are settled only once the data is loaded."""


def slug(text: str) -> str:
    """The text as part of a file's name. It holds no hyphen, which separates the parts."""
    return re.sub(r"[^\w+]", "_", text).encode()[:_MOST_BYTES_OF_A_PART].decode(errors="ignore")


class StoredRuns:
    """All the runs that a sweep has ever had."""

    def __init__(self, root: Path, sweep: str) -> None:
        self._prefix = slug(sweep)
        self.folders = sorted((root / "results").glob(f"{self._prefix}-*"))
        self._by_digest: dict[str, list[Path]] = defaultdict(list)
        for folder in self.folders:
            self._by_digest[_ending(folder).partition("_")[0]].append(folder)

    def name_for(self, config: Config, digest: str, method: str) -> str:
        """Names owe nothing to the rest of the grid, and a run on disk keeps its own."""
        namesakes = self._by_digest[digest]
        if found := _holding(config, namesakes):
            return found.name
        taken = set(map(_ending, namesakes))
        endings = itertools.chain([digest], (f"{digest}_{n}" for n in itertools.count(2)))
        flags = config.flatten()
        method = method or "_".join(flags[part] for part in _NAMED_PARTS if part in flags)
        rates = [f"{name[0]}lr{flags[name]:.3g}" for name in RATES if name in flags]
        parts = [self._prefix, slug(flags["task"]), slug(method), *rates, f"seed{flags['seed']}"]
        return "-".join([*parts, next(ending for ending in endings if ending not in taken)])


def _ending(folder: Path) -> str:
    return folder.name.rpartition("-")[2]


def _holding(config: Config, namesakes: list[Path]) -> Path | None:
    """A digest leaves out defaults, so a run from when they were others may have it too."""
    unreadable = None
    for folder in namesakes:
        if (manifest := manifests.sound(folder)) is None:
            unreadable = folder
        elif config.differences(manifest.settings).keys() <= _MAY_DIFFER:
            return folder
    return unreadable
