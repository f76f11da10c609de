"""What the tests of sweeps share."""

import shutil
import time
from pathlib import Path

import psutil

import fedopt
from tests.support import timeless

FIXED = {"total_rounds": 6, "rounds_per_checkpoint": 2, "clients_per_round": 3}
RATES = (0.1, 0.2, 0.3)


def write_grid(text, name="grid.toml"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def tripwire_grid():
    """Three short runs, whose schedule is `tripwire.py`'s."""
    shutil.copy(Path(__file__).with_name("tripwire.py"), "tripwire.py")
    fixed = "\n".join(f"{name} = {value}" for name, value in FIXED.items())
    return write_grid(
        f'[flags]\n{fixed}\nplugin = "tripwire.py"\nclient_lr_schedule = "tripwire"\n'
        f"[grid]\nclient_learning_rate = {list(RATES)}\n"
    )


def results(root="runs"):
    return [fedopt.Result(folder) for folder in sorted(Path(root).glob("results/*"))]


def assert_equal_to_lone_runs():
    swept = results()
    assert [run.hparams["client_learning_rate"] for run in swept] == list(RATES)
    for run, rate in zip(swept, RATES, strict=True):
        alone = fedopt.run(
            **FIXED, client_learning_rate=rate, validation_fraction=0.1, root_output_dir="alone"
        )
        assert run.status == "done"
        assert timeless(run.metrics).to_csv() == timeless(alone.metrics).to_csv()
        assert run.client_metrics.equals(alone.client_metrics)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def hold_at(rate):
    Path("held").unlink(missing_ok=True)
    Path(f"hold_at_{rate}").touch()


def held_worker():
    """The process that `hold_at` has caught, once it has."""
    wait_for(Path("held").exists)
    return psutil.Process(int(Path("held").read_text()))


def is_gone(process):
    try:
        # A zombie holds its files until its last thread has ended.
        is_dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return is_dead or not process.is_running()
    except psutil.NoSuchProcess:
        return True
