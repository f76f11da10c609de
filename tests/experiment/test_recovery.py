"""Extending, killing and damaging a run never loses a result, nor changes one."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError, xp
from fedopt.errors import Interrupted
from fedopt.experiment.evaluation import final_test
from fedopt.experiment.evaluation.evaluator import Evaluator
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.models import Score
from fedopt.records import atomic, history
from tests.algorithms.papers import CLIENTS
from tests.support import Linear, assert_same_run, toy_task

FLAGS = {
    "task": toy_task(CLIENTS),
    "experiment_name": "x",
    "algorithm": "scaffold",
    "clients_per_round": 3,
    "client_learning_rate": 0.02,
    "rounds_per_eval": 2,
    "rounds_per_checkpoint": 3,
}
RESULTS = Path("runs/results/x")


def run(total_rounds, observer=None, **flags):
    return execute(
        Config.from_flags(FLAGS | flags | {"total_rounds": total_rounds}), *filter(None, [observer])
    )


def fresh(total_rounds, **flags):
    return run(total_rounds, root_output_dir=f"fresh_{total_rounds}", **flags)


@dataclass
class Stop(Observer):
    """Interrupts after a round. For a kill, it first copies the files as they stand."""

    round_num: int
    copy: str | None = None

    def finished_round(self, row):
        if row["round_num"] == self.round_num:
            if self.copy:
                shutil.copytree("runs", self.copy)
            raise Interrupted(2)


def kill(total_rounds, round_num):
    with contextlib.suppress(Interrupted):
        run(total_rounds, Stop(round_num, "killed"))
    if Path("killed").exists():
        shutil.rmtree("runs")
        Path("killed").rename("runs")


def test_an_interrupted_extension_keeps_the_finished_result_and_takes_any_later_total():
    run(5)
    finished = {path.name: path.read_bytes() for path in RESULTS.glob("*.csv")}
    with pytest.raises(Interrupted):
        run(100_000, Stop(14))
    assert {name: (RESULTS / f"{name}.round_5").read_bytes() for name in finished} == finished
    with pytest.raises(InputError, match="Give at least 14, or 5 for the result that it had"):
        run(10)
    assert_same_run(run(5), fresh(5))
    assert {path.name: path.read_bytes() for path in RESULTS.glob("*.csv")} == finished

    class Resumed(Observer):
        def started(self, config, data, rows):
            assert len(rows) == 15

    assert_same_run(run(14, Resumed()), fresh(14))
    assert_same_run(run(16), fresh(16))
    assert (
        not list(RESULTS.glob("*.round_*"))
        and len(list(Path("runs/checkpoints/x").glob("*.npz"))) == 2
    )


@pytest.mark.parametrize("name", ["experiment.metrics.csv", "client_metrics.csv", "hparams.csv"])
@pytest.mark.parametrize(
    "damage", [lambda text: "".join(text.splitlines(True)[:3]), lambda text: text.replace("1", "2")]
)
def test_a_table_that_disagrees_with_the_checkpoint_is_mended(name, damage, caplog):
    path = run(5).folder / name
    whole = path.read_text()
    path.write_text(damage(whole))
    run(5)
    assert path.read_text() == whole and "is written anew" in caplog.text
    assert [old.read_text() for old in RESULTS.glob("*.old")] == [damage(whole)]


def test_a_cut_table_is_never_read_as_whole_and_is_refused_without_a_checkpoint():
    path = run(5).folder / "experiment.metrics.csv"
    path.write_text("".join(path.read_text().splitlines(True)[:3]))
    with pytest.raises(InputError, match="is cut short"):
        _ = fedopt.Result(RESULTS).metrics
    shutil.rmtree("runs/checkpoints")
    with pytest.raises(InputError, match="no sound checkpoint is left"):
        run(5)


def test_a_diverged_runs_table_comes_back():
    first = run(30, client_learning_rate=30)
    rows = len(first.metrics)
    (RESULTS / "experiment.metrics.csv").unlink()
    again = run(30, client_learning_rate=30)
    assert (again.status, again.reason, len(again.metrics)) == ("diverged", first.reason, rows)


def test_a_short_trial_does_not_brand_a_good_run():
    flags = {"divergence_loss": 2.1, "experiment_name": "x"}
    assert fedopt.run(**flags, total_rounds=2).status == "diverged"
    assert_same_run(
        fedopt.run(**flags, total_rounds=20),
        fedopt.run(**flags, total_rounds=20, root_output_dir="fresh"),
    )


def test_a_run_that_ends_with_its_whole_cohort_dropped_has_diverged():
    flags = {
        "client_lr_schedule": "exp_decay",
        "client_lr_decay_steps": 1,
        "client_lr_decay_rate": 1e200,
    }
    result = fedopt.run(**flags, total_rounds=2)
    assert result.status == "diverged" and "finite" in result.reason


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_mishaps_ends_on_the_fresh_runs_results(seed):
    draws, total = np.random.default_rng(seed), 0
    for _ in range(8):
        total += int(draws.integers(0, 4))
        files = sorted(p for p in Path("runs").rglob("*") if p.is_file() and p.name != "run.json")
        mishap = draws.choice(["extend", "kill", "delete", "cut"] if files else ["extend"])
        if mishap in ("delete", "cut"):
            path = files[draws.integers(len(files))]
            content = path.read_bytes()
            path.unlink()
            if mishap == "cut":
                path.write_bytes(content[: draws.integers(len(content) + 1)])
            continue
        try:
            run(total) if mishap == "extend" else kill(total, total - int(draws.integers(3)))
        except InputError as error:
            assert "no sound checkpoint is left" in str(error)
            (RESULTS / "experiment.metrics.csv").unlink()
    assert_same_run(run(total + 1), fresh(total + 1))


def test_the_bytes_written_grow_with_the_rounds_and_no_faster(monkeypatch):
    written, replacing, append = [], atomic.replacing, history.History._append

    @contextlib.contextmanager
    def counting(path):
        with replacing(path) as file:
            yield file
        written.append(path.stat().st_size)

    monkeypatch.setattr(atomic, "replacing", counting)
    monkeypatch.setattr(
        history.History, "_append", lambda *given: (append(*given), written.append(len(given[2])))
    )
    totals = []
    for rounds in (30, 120):
        fresh(rounds, rounds_per_checkpoint=1)
        totals.append(sum(written))
        written.clear()
    assert totals[1] < 4.2 * totals[0]


@dataclass(frozen=True)
class Summing(Linear):
    """Its loss grows with the batch, as that of the tag benchmark does."""

    def score(self, outputs, y, mask):
        return Score(xp.sum(xp.square(outputs - y) * mask), {})


@pytest.mark.parametrize(
    ("model", "passes"), [(Linear(3), 1), (Summing(3), 2)], ids=["mean", "sum"]
)
@pytest.mark.parametrize("rows_before_the_kill", [9, 23, 42])
def test_the_final_test_goes_on_where_a_kill_left_it(
    model, passes, rows_before_the_kill, monkeypatch
):
    task = toy_task(CLIENTS, model=model)
    type(task).eval_batch_size = 2
    flags = {"task": task, "threads": 1}
    expected, scored, seen = fresh(1, **flags), Evaluator.scored, []
    pooled = fedopt.run(
        **FLAGS | flags | {"rounds_per_eval": 1, "root_output_dir": "pooled"}, total_rounds=1
    )
    for column in ("test/loss", "test/num_batches"):
        assert expected.metrics[column][1] == pytest.approx(pooled.metrics[column][1], rel=1e-6)

    def counting(evaluator, weights, examples):
        if Path("runs/checkpoints/x/round_000001.npz").exists():
            seen.append(len(examples[1]))
        return scored(evaluator, weights, examples)

    note = final_test._Pieces._note

    def note_then_die(pieces):
        note(pieces)
        if sum(piece[0].sums[0] for piece in pieces.done) >= min(
            rows_before_the_kill, 25 * passes - 2
        ):
            raise MemoryError

    monkeypatch.setattr(Evaluator, "scored", counting)
    monkeypatch.setattr(final_test, "_SECONDS_BETWEEN_NOTES", -1)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(final_test._Pieces, "_note", note_then_die)
        run(1, **flags)
    seen.clear()
    assert_same_run(run(1, **flags), expected)
    # Eight rows go to finding out whether the loss adds up.
    assert sum(seen) - 8 <= max(25 * passes - rows_before_the_kill, 2)


def test_a_client_named_like_a_missing_value_keeps_its_name():
    names = ["", "007", "NA", "None", "nan", "null"]
    result = fedopt.run(task=toy_task(dict.fromkeys(names, ([[1]], [1]))), total_rounds=0)
    assert list(result.client_metrics["client_id"]) == names


def test_an_edit_of_a_network_that_the_task_only_calls_is_noticed():
    start = {"w": np.zeros(3, np.float32)}

    class Mine(Linear):
        def init(self, rng):
            return start

    flags = {"task": toy_task(CLIENTS, model=Mine(3)), "total_rounds": 1}
    flags["experiment_name"] = "x"
    for _ in range(2):
        fedopt.run(**flags)
    start["w"] = np.ones(3, np.float32)
    with pytest.raises(InputError, match="holds another experiment"):
        fedopt.run(**flags)
    start["more"] = np.ones(1, np.float32)
    with pytest.raises(InputError, match="holds another experiment"):
        fedopt.run(**flags)


def test_a_noise_too_small_to_account_for_is_refused(cli):
    status, _, err = cli("run", "--clip_norm=1", "--dp_noise_multiplier=1e-200")
    assert status == 2 and "too little to account for" in err
    assert (
        cli("run", "--clip_norm=1", "--dp_noise_multiplier=1e-100", "--total_rounds=1").status == 0
    )


def test_a_large_sum_in_the_servers_step_runs():
    flags = {"task": "stackoverflow_tag", "use_synthetic_data": True, "total_rounds": 1}
    assert fedopt.run(**flags, server_optimizer="ftrl", server_learning_rate=0.1).status == "done"
