"""Which of a sweep's runs a report would choose between."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

from fedopt.analysis.compare.methods import usual_name
from fedopt.flags.config import Config
from fedopt.settings import Role


def _in_role(config: Config, *roles: Role) -> dict[str, Any]:
    table = config.resolved.table
    return {name: value for name, value in config.flatten().items() if table[name].role in roles}


def contest_of(config: Config, method: str) -> Hashable:
    """Equal for the runs of one row of one table."""
    conditions = _in_role(config, "scenario", "method")
    # A report may pool partition seeds, and then needs a setting that went on with all of them.
    conditions.pop("partition_seed", None)
    return method or usual_name(config.flatten()), config.data.data_path, json.dumps(conditions)


def setting_of(config: Config) -> Hashable:
    """Equal for the seeds of one setting in a contest."""
    return json.dumps(_in_role(config, "tuning"))


def have_rivals(runs: Iterable[tuple[str, Config]]) -> bool:
    """Whether any method has several settings. It looks no further than it must."""
    first: dict[Hashable, Hashable] = {}
    for method, config in runs:
        setting = setting_of(config)
        if first.setdefault(contest_of(config, method), setting) != setting:
            return True
    return False
