"""What a sweep and a report must agree on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

SEEDS = ("seed", "client_datasets_random_seed")
RATES = ("client_learning_rate", "server_learning_rate")
RATE_HEADINGS = {rate: rate.replace("_", " ").capitalize() for rate in RATES}
HALVING_LABEL = "halving_metric"
"""The label in run.json by which a stopped run tells the metric that it was ranked by."""
PARTITION_LABEL = "partition_seed"
"""The label that says `seed` where the grid's seeds vary the partition, and else `fixed`."""
FOLLOWS_SEED = "seed"
CHOSEN_LABEL = "chosen"
"""The label that says when the run was last asked for, and so its code was the current one."""


def duplicate_methods(runs_by_method: Mapping[str, Iterable[Hashable]]) -> Iterator[str]:
    names_by_runs = defaultdict(list)
    for name, runs in runs_by_method.items():
        names_by_runs[frozenset(runs)].append(name)
    for names in names_by_runs.values():
        if len(names) > 1:
            yield (
                f"{' and '.join(names)} are the same runs: no setting tells them apart. "
                "A method's name sets nothing: is a flag missing under it?"
            )
