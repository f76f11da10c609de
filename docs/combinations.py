"""Prints the table of what combines, for population.md: python docs/combinations.py

Each pair of choices is put through the checks that a run makes before its first round.
"""

from collections import defaultdict
from typing import Any

import fedopt
from fedopt.data import FederatedData
from fedopt.engines import choice
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config

Flags = dict[str, Any]

_PRIVATE = {"clip_norm": 1, "dp_noise_multiplier": 1}
_CORRUPTED = {"corrupted_fraction": 0.3}
COLUMNS: dict[str, Flags] = {
    "Deadline": {"client_speeds": "lognormal", "deadline_seconds": 9},
    "Over-selection": {"client_speeds": "lognormal", "over_selection": 1.3},
    "FedBuff": {"protocol": "fedbuff"},
    "FedAsync": {"protocol": "fedasync"},
    "Gossip": {"protocol": "gossip", "topology": "exponential"},
    "Edges": {"protocol": "hierarchical", "clients_per_round": 20},
    "Power of choice": {"selection": "power_of_choice"},
    "Median": {"aggregator": "median"},
    "IPM": {"corruption": "ipm", **_CORRUPTED},
    "Gaussian DP": _PRIVATE,
    "BLT": {"dp_mechanism": "blt", **_PRIVATE},
    "DP-SGD": {"dp_unit": "example", **_PRIVATE},
}


def _each(flag: str, names: list[str], **more: Any) -> dict[str, Flags]:
    return {f"`{name}`": {flag: name, **more} for name in names}


ROWS: dict[str, dict[str, Flags]] = {
    "Algorithm": _each("algorithm", fedopt.algorithms.names()),
    "Protocol": _each("protocol", fedopt.protocols.names()),
    "Selection": _each("selection", fedopt.population.selection.names()),
    "Aggregator": _each("aggregator", fedopt.aggregators.names()),
    "Corruption": _each("corruption", fedopt.population.corruption.names(), **_CORRUPTED),
    "Also": {
        "over-selection": {"over_selection": 1.3, "client_speeds": "lognormal"},
        "compression": {"compression": "top_k"},
        "error feedback": {"compression": "top_k", "compression_error_feedback": True},
        "personal weights": {"personal_weights": [":head"]},
        "fine-tuning": {"finetune_epochs": 1},
        "`--engine=tff`": {"engine": "tff"},
    },
}


def _cell(row: Flags, column: Flags, data: FederatedData) -> str:
    if next(iter(row)) in column:
        return ""
    try:
        config = assembly.fitted(Config.from_flags(row | column | {"server_examples": 50}), data)
        # Only privacy has checks that need the model.
        if config.coverage is not None:
            setup = assembly.assemble(config, *assembly.prepared(config, data))
            if config.privacy.per_example and "algorithm" in row:
                choice.local_engine(setup, config.execution).close()  # It traces a step.
    except fedopt.InputError:
        return "no"
    return "✓"


def table() -> str:
    data = assembly.load_data(Config.from_flags({}))
    lines = [f"| | {' | '.join(COLUMNS)} |", "|---|" + ":-:|" * len(COLUMNS)]
    for kind, rows in ROWS.items():
        alike = defaultdict(list)
        for name, row in rows.items():
            alike[" | ".join(_cell(row, column, data) for column in COLUMNS.values())].append(name)
        lines += [f"| {kind}: {', '.join(names)} | {cells} |" for cells, names in alike.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
