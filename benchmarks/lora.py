"""Times rounds of federated LoRA: fedopt against a loop written by hand, on the same batches.

usage: python -m benchmarks.lora TABLE [--rounds N] [--pretrained NAME] [--chat]

The table has the columns client, text and label; or with --chat, client and messages.
The two take turns, a round at a time, each in a process of its own. Nothing else should be running.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FLAGS = {
    "task": "text",
    "text_client_column": "client",
    "text_label_column": "label",
    "client_batch_size": 8,
    "client_learning_rate": 0.3,
    "server_optimizer": "adam",
    "server_learning_rate": 0.01,
    "server_adam_beta_2": 0.99,
    "server_adam_epsilon": 1e-3,
}
"""The settings of `lora_loop.Loop`."""
CHAT = {"text_objective": "chat", "text_label_column": None}
_PAUSE_SECONDS = 0.2


def plan_of(flags: dict[str, Any]) -> dict[str, Any]:
    """The number of classes, and each round's clients as a run with these flags trains them."""
    from fedopt.experiment.build.assembly import fitted, load_data
    from fedopt.experiment.build.sampling import cohorts_of
    from fedopt.flags.config import Config
    from fedopt.rounds.loader import ClientLoader, Job

    config = Config.from_flags(flags)
    data = load_data(config)

    def as_texts(records: dict, rng: object) -> tuple:
        return data.texts[records["text"]], records.get("y", records["text"])

    seed = config.training.seed
    loader = ClientLoader(data.train, as_texts, 1, None, None, seed, seed)
    sampler, cohorts = cohorts_of(fitted(config, data), data.train), []
    for number in range(1, config.training.total_rounds + 1):
        works = (loader.load(number, Job(client)) for client in sampler.draw(number))
        cohorts.append([(work.x.tolist(), work.y.tolist()) for work in works])
    return {"flags": flags, "classes": len(data.class_names), "cohorts": cohorts}


def train_fedopt(plan: dict[str, Any], finished: Callable[[float], None]) -> None:
    """An ordinary run, with its files."""
    from fedopt.experiment.loop import execute
    from fedopt.experiment.training import Observer
    from fedopt.flags.config import Config

    class Timekeeper(Observer):
        def finished_round(self, row: dict[str, float]) -> None:
            finished(row.get("train/loss", 0))

    execute(Config.from_flags(plan["flags"] | {"total_rounds": 10**6}), Timekeeper())


def train_loop(plan: dict[str, Any], finished: Callable[[float], None]) -> None:
    from benchmarks.lora_loop import ChatLoop, Loop

    kind = ChatLoop if plan["flags"].get("text_objective") == "chat" else Loop
    loop = kind(plan["flags"]["pretrained"], plan["classes"])
    finished(0)
    for cohort in plan["cohorts"]:
        finished(loop.round(cohort))


CONTENDERS = {"fedopt": train_fedopt, "loop": train_loop}


def serve(name: str, plan: Path) -> None:
    """Trains a round for each line that it reads, and answers with what that took."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    start = time.perf_counter(), time.process_time()

    def finished(loss: float) -> None:
        nonlocal start
        seconds, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        answer = {"seconds": seconds, "cpu": cpu, "peak": peak, "loss": loss}
        print(json.dumps(answer), file=answers, flush=True)
        if not sys.stdin.readline():
            sys.exit(0)
        start = time.perf_counter(), time.process_time()

    CONTENDERS[name](json.loads(plan.read_text()), finished)


def take_turns(plan: Path, rounds: int) -> dict[str, list[dict[str, float]]]:
    """Each contender's answers. The first is for its start, and the second for a cold round."""
    answers: dict[str, list[dict[str, float]]] = {name: [] for name in CONTENDERS}
    with contextlib.ExitStack() as stack:
        processes = {}
        for turn in range(rounds + 1):
            for name in CONTENDERS:
                log = plan.with_name(f"{name}.log")
                if turn == 0:
                    command = [sys.executable, "-m", "benchmarks.lora", str(plan), "--serve", name]
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                    errors = stack.enter_context(log.open("w"))
                    process = subprocess.Popen(command, cwd=ROOT, stderr=errors, **pipes)
                    processes[name] = stack.enter_context(process)
                else:
                    time.sleep(_PAUSE_SECONDS)  # Until the other's threads stop spinning.
                    print(file=processes[name].stdin, flush=True)
                if not (line := processes[name].stdout.readline()):
                    raise SystemExit(f"{name} failed:\n{log.read_text()[-3000:]}")
                answers[name].append(json.loads(line))
    return answers


def report(answers: dict[str, list[dict[str, float]]], rows: list[int]) -> None:
    warm = {name: each[2:] for name, each in answers.items()}
    header = ["Contender", "Rows a second", "CPU seconds a round", "Cores kept busy", "Peak MiB"]
    print("|", " | ".join([*header, "Last loss"]), "|\n" + "|---" * (len(header) + 1) + "|")
    for name, each in warm.items():
        seconds, cpu = (sum(answer[part] for answer in each) for part in ("seconds", "cpu"))
        cells = [name, f"{sum(rows[1:]) / seconds:.0f}", f"{cpu / len(each):.2f}"]
        cells += [f"{cpu / seconds:.2f}", f"{each[-1]['peak']:.0f}", f"{each[-1]['loss']:.2f}"]
        print("|", " | ".join(cells), "|")
    pairs = zip(warm["loop"], warm["fedopt"], strict=True)
    gains = sorted(loop["seconds"] / ours["seconds"] for loop, ours in pairs)
    memory = warm["fedopt"][-1]["peak"] / warm["loop"][-1]["peak"]
    print(
        f"\nIn the median round fedopt is {statistics.median(gains):.2f} times as fast "
        f"(from {gains[0]:.2f} to {gains[-1]:.2f}), in {memory:.2f} times the memory."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=15, help="that are timed, after a first")
    parser.add_argument("--pretrained", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--chat", action="store_true")
    parser.add_argument("--serve", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve, options.table)
    with tempfile.TemporaryDirectory() as folder:
        flags = FLAGS | {
            **(CHAT if options.chat else {}),
            "data_path": str(options.table.absolute()),
            "pretrained": options.pretrained,
            "total_rounds": options.rounds + 1,
            "rounds_per_eval": 10**6,
            "max_eval_clients": 1,
            "root_output_dir": folder,
        }
        plan, path = plan_of(flags), Path(folder) / "plan.json"
        path.write_text(json.dumps(plan))
        rows = [sum(len(labels) for _, labels in cohort) for cohort in plan["cohorts"]]
        report(take_turns(path, len(rows)), rows)


if __name__ == "__main__":
    main()
