"""Starts a contender in its own environment, and times it from outside."""

import json
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.rounds.environments import ROOT, python_for

# Lets the threads of one contender stop spinning before the next begins.
_PAUSE_SECONDS = 0.2


class Contender:
    def __init__(self, name: str, workload: str, data: Path) -> None:
        command = [str(python_for(name)), "-m", "benchmarks.rounds.contender", name, workload]
        self.name, self._log = name, data.with_name(f"{name}.log")
        self.seconds: list[float] = []
        start = time.perf_counter()
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen([*command, str(data)], cwd=ROOT, text=True, **pipes)
        self._answer()
        self.first_round = time.perf_counter() - start

    def _answer(self) -> float:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} failed:\n{self._log.read_text()[-3000:]}")
        answer = json.loads(line)
        self.loss = answer["loss"]
        return answer["seconds"]

    def take_turn(self, at_least_seconds: float) -> None:
        time.sleep(_PAUSE_SECONDS)
        until = time.perf_counter() + at_least_seconds
        while time.perf_counter() < until:
            print(file=self._process.stdin, flush=True)
            self.seconds.append(self._answer())

    def peak_megabytes(self) -> float:
        """Of the process and its children, from Linux's own record."""
        process = psutil.Process(self._process.pid)
        reports = [
            Path(f"/proc/{p.pid}/status").read_text()
            for p in (process, *process.children(recursive=True))
        ]
        return sum(int(report.split("VmHWM:")[1].split()[0]) for report in reports) / 1024

    def close(self) -> None:
        self._process.communicate()
