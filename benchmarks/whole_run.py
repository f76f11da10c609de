"""Where the time of a whole run goes, from launch to exit.

usage: python benchmarks/whole_run.py [flags of `fedopt run`]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedopt


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "-m", "fedopt", "run", *sys.argv[1:]]
        command += [f"--root_output_dir={root}", "--experiment_name=timed"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        whole = time.perf_counter() - start
        metrics = fedopt.Result(Path(root, "results", "timed")).metrics
    training, evaluation = metrics[["time/train_seconds", "time/eval_seconds"]].sum()
    parts = {"whole run": whole, "training": training, "evaluation": evaluation}
    parts["launch, data and files"] = whole - training - evaluation
    for name, seconds in parts.items():
        print(f"{name:24}{seconds:8.1f} s {seconds / whole:6.0%}")


if __name__ == "__main__":
    main()
