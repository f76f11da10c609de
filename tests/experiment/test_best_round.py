"""--keep_best, --early_stopping_rounds, what `on_round` can do, and --log_clients."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedopt
from fedopt import InputError
from tests.support import assert_same_run, timeless

# At this rate the loss goes up and down.
ROUGH = {"client_learning_rate": 1.5, "validation_fraction": 0.2, "clients_per_round": 2}
BEST = ROUGH | {"keep_best": "eval/loss", "total_rounds": 14}


def columns_of_the_test(result):
    return result.metrics.filter(like="test/").iloc[-1]


@pytest.mark.parametrize(
    "method",
    [
        {},
        {
            "algorithm": "ditto",
            "client_learning_rate": 1.1,
            "ditto_lambda": 0.1,
            "clients_per_round": 10,
        },
    ],
    ids=str,
)
def test_the_test_and_the_weights_are_those_of_a_run_that_ends_in_the_best_round(backend, method):
    kept = fedopt.run(**BEST | method, backend=backend, rounds_per_checkpoint=2)
    best = int(kept.metrics["eval/loss"].idxmin())
    assert 0 < kept.best_round == best < 14
    short = fedopt.run(**ROUGH | method, backend=backend, total_rounds=best)
    np.testing.assert_equal(kept.params, short.params)
    pd.testing.assert_series_equal(*map(columns_of_the_test, (kept, short)), check_names=False)
    pd.testing.assert_frame_equal(kept.client_metrics, short.client_metrics)
    x, client = np.eye(64, dtype=np.float32)[:3], kept.client_metrics["client_id"][0]
    client = {"client": client} if method else {}
    pd.testing.assert_frame_equal(kept.predict(x, **client), short.predict(x, **client))
    exported = [np.load(r.export(f"{n}.npz", **client)) for n, r in enumerate((kept, short))]
    np.testing.assert_equal(*map(dict, exported))


def test_a_run_ends_after_so_many_rounds_without_a_gain(backend):
    losses = fedopt.run(**BEST | {"total_rounds": 30}, backend=backend).metrics["eval/loss"]
    end = next(r for r in losses.index if r - losses[: r + 1].idxmin() == 2)
    flags = BEST | {"total_rounds": 30, "early_stopping_rounds": 2, "backend": backend}
    result = fedopt.run(**flags)
    assert (result.status, result.round_num, result.best_round) == ("done", end, end - 2)
    assert columns_of_the_test(result).notna().all()
    for rounds in (30, 40):
        again = fedopt.run(**flags | {"total_rounds": rounds})
        assert (again.status, again.round_num) == ("done", end)
        assert_same_run(again, result)


class Stop(KeyboardInterrupt):
    pass


@pytest.mark.parametrize(
    "flags", [{}, {"early_stopping_rounds": 4}, {"rounds_per_eval": 3}], ids=str
)
def test_interrupts_and_extensions_change_nothing(flags):
    def interrupt(row):
        if row["round_num"] % 3 == 2:
            raise Stop

    flags = BEST | flags | {"log_clients": True}
    expected = fedopt.run(**flags, root_output_dir="straight")
    for rounds in (4, 5, 10, 14):
        for _ in range(9):
            try:
                result = fedopt.run(**flags | {"total_rounds": rounds}, on_round=interrupt)
                break
            except Stop:
                continue
    assert_same_run(result, expected)
    assert result.best_round == expected.best_round
    assert result.client_rounds.equals(expected.client_rounds)


def test_a_report_counts_runs_that_ended_early_as_whole_ones(cli):
    flags = BEST | {"early_stopping_rounds": 2, "total_rounds": 30, "keep_best": "eval/accuracy"}
    flags["client_learning_rate"] = 0.3
    lines = [f"{name} = {json.dumps(value)}" for name, value in flags.items()]
    Path("grid.toml").write_text("\n".join(["[flags]", *lines, "[grid]", "seed = [1, 2, 3]"]))
    assert cli("sweep", "grid.toml", "--workers=1").status == 0
    runs = [fedopt.Result(folder) for folder in Path("runs/results").iterdir()]
    assert len({run.round_num for run in runs}) > 1
    status, out, err = cli("report", "runs")
    mean = np.mean([columns_of_the_test(run)["test/accuracy"] for run in runs])
    assert status == 0 and f"{100 * mean:.2f} ±" in out
    assert "best" in out and "length" not in out + err and "3 done" in out + err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"keep_best": "eval/loss"}, "needs validation rows"),
        (ROUGH | {"keep_best": "test/loss"}, "eval/"),
        (ROUGH | {"keep_best": "max:eval/acuracy"}, "Did you mean .?eval/accuracy"),
        (ROUGH | {"keep_best": "eval/mine"}, "max:eval/mine"),
        (ROUGH | {"early_stopping_rounds": 3}, "--keep_best"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(flags, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**flags)
    assert not list(Path().iterdir())


def test_on_round_sees_the_weights_and_ends_the_run(backend):
    seen = {}

    def watch(row, run):
        seen[row["round_num"]] = run.params
        if row["round_num"] == 2:
            run.stop()

    result = fedopt.run(total_rounds=9, on_round=watch, backend=backend)
    short = fedopt.run(total_rounds=2, backend=backend, root_output_dir="short")
    assert (result.status, list(seen)) == ("done", [0, 1, 2])
    assert_same_run(result, short)
    np.testing.assert_equal(seen[2], short.params)


@pytest.mark.parametrize(
    "flags", [{}, {"algorithm": "scaffold"}, {"aggregator": "median"}], ids=str
)
def test_the_clients_rows_add_up_to_the_rounds(backend, flags):
    flags = flags | {"total_rounds": 2, "clients_per_round": 4, "backend": backend}
    result = fedopt.run(**flags, log_clients=True)
    turns, rounds = result.client_rounds, result.metrics.set_index("round_num")
    assert list(turns)[:5] == ["round_num", "client_id", "num_examples", "loss", "update_norm"]
    for number, cohort in turns.groupby("round_num"):
        assert cohort["client_id"].nunique() == len(cohort) == 4
        assert cohort["num_examples"].sum() == rounds["train/num_examples"][number]
        mean = np.average(cohort["loss"], weights=cohort["num_examples"])
        assert mean == pytest.approx(rounds["train/loss"][number], rel=1e-5)
    plain = fedopt.run(**flags, root_output_dir="plain")
    pd.testing.assert_frame_equal(timeless(result.metrics), timeless(plain.metrics), rtol=1e-5)


def test_a_lone_clients_update_norm_is_how_far_the_model_moves(backend):
    start, end = (
        fedopt.run(
            total_rounds=n,
            clients_per_round=1,
            log_clients=True,
            backend=backend,
            root_output_dir=str(n),
        )
        for n in (0, 1)
    )
    moved = np.sqrt(sum(np.square(end.params[n] - w).sum() for n, w in start.params.items()))
    assert end.client_rounds["update_norm"].tolist() == pytest.approx([moved], rel=1e-5)
