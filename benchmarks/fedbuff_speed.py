"""Rows trained in a real second under FedBuff, beside synchronous rounds with the same cohort.

usage: python benchmarks/fedbuff_speed.py [flags of `fedopt run`]

The two take turns in one process. Exits with status 1 if FedBuff has under 70% of the other's pace.
"""

import statistics
import sys
import tempfile

import fedopt
from fedopt.flags.parsing import parse
from fedopt.flags.table import flag_table

TURNS, LEAST_SHARE = 3, 0.7
FLAGS = {"client_speeds": "lognormal", "total_rounds": 30, "rounds_per_eval": 1000}


def rows_per_second(flags: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as root:
        # The first rounds trace the graphs, and have no stale clients yet.
        rounds = fedopt.run(**FLAGS | flags, root_output_dir=root).metrics[5:]
    return rounds["train/num_examples"].sum() / rounds["time/train_seconds"].sum()


def main() -> int:
    flags, _ = parse(sys.argv[1:], flag_table())
    plain = {name: value for name, value in flags.items() if name != "concurrency"}
    turns = [
        (rows_per_second(plain), rows_per_second(flags | {"protocol": "fedbuff"}))
        for _ in range(TURNS)
    ]
    synchronous, buffered = map(statistics.median, zip(*turns, strict=True))
    share = buffered / synchronous
    print(f"rows a second: synchronous {synchronous:,.0f}, FedBuff {buffered:,.0f} ({share:.0%})")
    return int(share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
