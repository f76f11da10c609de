"""What --executor=ray adds to a round, and from which cohort a second machine would pay.

    python benchmarks/ray_overhead.py [--cohorts=2,10,50,200] [--rounds=100] [RUN FLAGS...]

Each cohort runs on local threads, then on as many Ray workers on the same cores, so the difference
is Ray's cost without a network's. Twice the cores can at best halve the local time, so they pay
once that cost is less than half of it. Run flags choose the task; the default is `synthetic`.
"""

import argparse
import sys
import tempfile
from typing import Any

import fedopt
from fedopt.engines import runtime
from fedopt.engines.ray import cluster as ray_cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.flags.parsing import parse_run

_DEFAULT_TASK = {"task": "synthetic", "num_clients": 1000, "client_epochs_per_round": 5}


def measure(flags: dict[str, Any], cohorts: list[int], rounds: int, workers: int) -> None:
    print(f"{workers} threads or workers; median ms a round, in the last half of {rounds} rounds")
    print(f"{'cohort':>8}{'local':>10}{'ray':>10}{'overhead':>10}  a second machine")
    for cohort in cohorts:
        common = flags | {"clients_per_round": cohort, "total_rounds": rounds}
        tables = []
        for where in ({"threads": workers}, {"executor": "ray", "workers": workers}):
            with tempfile.TemporaryDirectory() as root:
                run = fedopt.run(**common, **where, rounds_per_eval=rounds, root_output_dir=root)
                tables.append(run.metrics)
        if len({table.filter(regex="^(?!time/)").to_csv() for table in tables}) > 1:
            sys.exit("Ray gave a different result.")
        # The first half lets every worker join.
        local, ray = (1000 * t["time/train_seconds"].tail(rounds // 2).median() for t in tables)
        verdict = "pays" if ray - local < local / 2 else "does not pay"
        print(f"{cohort:8}{local:10.1f}{ray:10.1f}{ray - local:10.1f}  {verdict}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cohorts", default="2,10,50,200")
    parser.add_argument("--rounds", type=int, default=100)
    options, rest = parser.parse_known_args()
    runtime.claim_process()
    sizes = [int(size) for size in options.cohorts.split(",")]
    with ray_cluster.connected(ExecutionSettings()) as allotment:
        measure(parse_run(rest) or _DEFAULT_TASK, sizes, options.rounds, allotment.workers)
