from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt.population.speed_table import read_speeds
from fedopt.population.speeds import Speeds
from tests.algorithms.papers import population
from tests.support import as_clients, real_data, toy_task

CLIENTS = population([2, 4, 6])
HEADER = "client_id,seconds_per_example,download_bytes_per_second,upload_bytes_per_second\n"
# The model has 12 bytes, so the clients take 1 + 2 + 2, 2 + 12 + 3 and 3 + 3 + 1 seconds.
SPEEDS = HEADER + "00,1,12,6\n01,3,6,4\n02,0.5,4,12\n"


def run(speeds=SPEEDS, clients=CLIENTS, **flags):
    path = Path(f"speeds_{len(list(Path().glob('speeds_*')))}.csv")
    path.write_text(speeds)
    return fedopt.run(task=toy_task(clients), client_speeds=path, **{"total_rounds": 2} | flags)


@pytest.mark.parametrize(
    ("flags", "seconds", "used"),
    [
        ({}, 17, [2, 2, 2]),
        ({"client_epochs_per_round": 2}, 2 + 24 + 3, [2, 2, 2]),
        ({"compression": "top_k"}, 2 + 12 + 8 / 4, [2, 2, 2]),
        ({"clients_per_round": 2, "over_selection": 1.5}, 7, [2, 0, 2]),
        ({"deadline_seconds": 6}, 6, [2, 0, 0]),
        ({"deadline_seconds": 7}, 7, [2, 0, 2]),
        ({"deadline_seconds": 99}, 17, [2, 2, 2]),
        ({"deadline_seconds": 1}, 1, [0, 0, 0]),
    ],
)
def test_the_clock_equals_a_hand_calculation(flags, seconds, used):
    result = run(**flags)
    assert result.metrics["clock/seconds"].tolist() == [0, seconds, 2 * seconds]
    assert result.metrics["train/late_clients"][1:].tolist() == [used.count(0)] * 2
    assert result.client_metrics["updates_used"].tolist() == used
    assert result.client_metrics["times_started"].tolist() == [2, 2, 2]


def test_late_updates_are_left_out_and_the_rest_weighed_anew(backend):
    in_time = toy_task({name: CLIENTS[name] for name in ("00", "02")})
    expected = fedopt.run(task=in_time, total_rounds=2, backend=backend).params["w"]
    np.testing.assert_allclose(run(deadline_seconds=7, backend=backend).params["w"], expected, 1e-6)


def test_a_clock_alone_changes_no_model():
    flags = {"clients_per_round": 2, "total_rounds": 5}
    np.testing.assert_equal(run(**flags).params, fedopt.run(task=toy_task(CLIENTS), **flags).params)


def test_doubling_all_durations_and_the_deadline_only_doubles_the_clock():
    flags = {"clients_per_round": 1, "over_selection": 2, "total_rounds": 8}
    usual = run(deadline_seconds=6, **flags)
    slow = run(HEADER + "00,2,6,3\n01,6,3,2\n02,1,2,6\n", deadline_seconds=12, **flags)
    assert set(usual.metrics["clock/seconds"].diff()[1:]) == {5, 6}
    assert slow.metrics["clock/seconds"].equals(2 * usual.metrics["clock/seconds"])
    np.testing.assert_equal(slow.params, usual.params)


def test_lognormal_speeds_have_their_median_and_spread():
    speed_of = Speeds("lognormal", lognormal_sigma=0.5).of(as_clients(CLIENTS), 1)
    logarithms = np.log([speed_of(client) for client in range(2000)])
    np.testing.assert_allclose(logarithms.mean(0), np.log([0.1, 4e6, 3e6]), atol=0.04)
    np.testing.assert_allclose(np.cov(logarithms.T), 0.25 * np.eye(3), atol=0.03)


def test_clients_draw_whole_rows_of_measured_devices():
    path = real_data("device_speeds/network.csv")
    speed_of = Speeds(str(path)).of(as_clients(CLIENTS), 1)
    rows = {(0, *row) for row in np.loadtxt(path, delimiter=",", skiprows=1)}
    assert {speed_of(client) for client in range(300)} == rows


@pytest.mark.parametrize(
    "text",
    [
        "seconds_per_example\n0.5\n2\n",
        "Seconds per example\r\n0,5\r\n2\r\n",
        "Phones\n\nmodel;seconds_per_example\na;0,5\nb;2\n",
    ],
)
def test_a_table_may_come_from_a_spreadsheet(text, tmp_path):
    (tmp_path / "speeds.csv").write_text(text)
    assert read_speeds(tmp_path / "speeds.csv").columns["seconds_per_example"].tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPEEDS.replace("01,3", "03,3"), "no row for the client '01'"),
        (SPEEDS + "01,1,1,1\n", "client_id of its own"),
        (SPEEDS.replace(",6,4", ",0,4"), "above 0"),
        (SPEEDS.replace("01,3", "01,-3"), "0 or more"),
        (SPEEDS.replace("01,3", "01,"), "0 or more"),
        (SPEEDS.replace("01,3", "01,slow"), "'slow'"),
        (SPEEDS.replace("upload_bytes", "upload_byte"), "Did you mean upload_bytes_per_second"),
        ("a,b\n1,2\n", "at least one of the columns"),
        (HEADER, "no rows"),
    ],
)
def test_a_faulty_table_is_refused_before_anything_is_written(text, message):
    with pytest.raises(fedopt.InputError, match=message):
        run(text)
    assert not Path("runs").exists()


def test_a_run_knows_its_speeds_by_their_values():
    run(experiment_name="timed")
    moved = run(SPEEDS.replace(",", ";"), experiment_name="timed", total_rounds=3)
    assert moved.metrics["clock/seconds"].iloc[-1] == 3 * 17
    with pytest.raises(fedopt.InputError, match="--client_speeds: fingerprint"):
        run(SPEEDS.replace("01,3", "01,4"), experiment_name="timed")


def test_a_report_counts_simulated_seconds_to_its_target():
    metrics = run(total_rounds=4).metrics
    target = metrics["eval/loss"][2:4].mean()
    found = fedopt.analysis.report("runs", out=None, plots=False, x="clock", target=target)
    assert found.summary["seconds_to_target"].tolist() == [3 * 17]
