"""A round of gossip on a ring of 100 clients and on one of 1,000.

usage: python benchmarks/gossip_scaling.py [flags of `fedopt run`]

Exits with status 1 if ten times the clients take over 12 times as long.
"""

import statistics
import sys
import tempfile

import fedopt
from fedopt.flags.parsing import parse
from fedopt.flags.table import flag_table

TURNS, MOST_GROWTH = 3, 12
FLAGS = {"task": "synthetic", "protocol": "gossip", "total_rounds": 4, "rounds_per_eval": 1000}


def seconds_per_round(flags: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as root:
        metrics = fedopt.run(**FLAGS | flags, max_eval_clients=10, root_output_dir=root).metrics
    return metrics["time/train_seconds"][2:].median()


def main() -> int:
    flags, _ = parse(sys.argv[1:], flag_table())
    # Equal steps, as the task's sizes have a long tail.
    flags |= {"client_steps_per_round": 5}
    turns = [
        [seconds_per_round(flags | {"num_clients": count}) for count in (100, 1000)]
        for _ in range(TURNS)
    ]
    few, many = map(statistics.median, zip(*turns, strict=True))
    print(f"seconds a round: 100 clients {few:.3f}, 1,000 clients {many:.3f} ({many / few:.1f}×)")
    return int(many > MOST_GROWTH * few)


if __name__ == "__main__":
    sys.exit(main())
