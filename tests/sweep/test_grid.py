import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedopt.sweep.grid import Grid
from fedopt.sweep.points import expand, in_warm_order
from fedopt.sweep.source import FileSource
from tests.support import ROOT
from tests.sweep.support import write_grid


def points_of(text, **command_line):
    return expand(Grid(FileSource(Path(write_grid(text))), command_line))


def values_of(points, *names):
    return [tuple(point.config.flatten().get(name) for name in names) for point in points]


def test_methods_override_the_grid_and_the_command_line_overrides_both():
    text = """
    seeds = [1, 2]
    [flags]
    total_rounds = 5
    [grid]
    client_learning_rate = [0.1, 0.2]
    [methods.A]
    [methods.B]
    client_learning_rate = 0.5
    """
    names = ("client_learning_rate", "seed", "total_rounds")
    assert values_of(points_of(text), *names) == [
        (rate, seed, 5) for rate in (0.1, 0.2, 0.5) for seed in (1, 2)
    ]
    overridden = points_of(text, seed=7, total_rounds=9)
    assert values_of(overridden, *names) == [(0.1, 7, 9), (0.2, 7, 9), (0.5, 7, 9)]


def test_an_axis_is_dropped_where_it_does_not_apply():
    points = points_of("""
    [grid]
    server_optimizer = ["sgd", "adam", "adamw"]
    server_learning_rate = 0.5
    server_adam_epsilon = [0.1, 0.01]
    """)
    assert set(values_of(points, "server_optimizer", "server_adam_epsilon")) == {
        ("sgd", None),
        ("adam", 0.1),
        ("adam", 0.01),
        ("adamw", None),
    }
    assert len(points) == 4


def test_methods_that_come_to_the_same_run_share_it():
    points = points_of("[methods.A]\n[methods.B]\nserver_sgd_momentum = [0, 0.9]")
    assert [(point.labels["method"], point.labels.get("methods")) for point in points] == [
        ("A", '["A", "B"]'),
        ("B", None),
    ]


@pytest.mark.parametrize(
    ("text", "fractions"),
    [
        ("[methods.A]\n[methods.B]\nclient_learning_rate = [1, 2]", {0.1}),
        ("[flags]\nvalidation_fraction = 0\n[grid]\nclient_learning_rate = [1, 2]", {0}),
        ("[flags]\nvalidation_fraction = 0.3\n[grid]\nclient_learning_rate = [1, 2]", {0.3}),
        ("seeds = [1, 2]\n[methods.A]\n[methods.B]\nclient_learning_rate = 2", {0}),
        ("[grid]\nalgorithm = ['fedavg', 'fedprox']\nnum_clients = [20, 30]", {0}),
    ],
)
def test_a_grid_that_tunes_holds_out_a_tenth(text, fractions):
    assert {point.config.data.validation_fraction for point in points_of(text)} == fractions


def test_seeds_vary_the_partition_unless_it_is_fixed():
    names, text = ("seed", "partition_seed"), "seeds = [2, 3]\n"
    assert values_of(points_of(text), *names) == [(2, 2), (3, 3)]
    assert points_of(text, seed=3)[0].name == points_of(text)[1].name
    assert values_of(points_of(f"{text}[flags]\npartition_seed = 1"), *names) == [(2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{ log10 = [-3, -2, 0.5] }", [0.001, 0.00316227766, 0.01]),
        ("{ log10 = [0, -1, -1] }", [1.0, 0.1]),
        ("{ log2 = [-1, 1, 1] }", [0.5, 1.0, 2.0]),
        ("{ linear = [0.1, 0.3, 0.1] }", [0.1, 0.2, 0.3]),
    ],
)
def test_ranges(written, expected):
    points = points_of(f"[grid]\nclient_learning_rate = {written}")
    assert values_of(points, "client_learning_rate") == [(value,) for value in expected]


def test_empty_text_unsets_a_flag():
    assert values_of(points_of('[grid]\nclip_norm = ["", 1]'), "clip_norm") == [(None,), (1.0,)]


@given(st.integers(-6, 0), st.integers(0, 2), st.integers(0, 2))
def test_widening_a_grid_keeps_its_names(start, below, above):
    narrow = f"[methods.A]\nclient_learning_rate = {{ log10 = [{start / 10}, {start / 10}, 1] }}"
    wide = f"""
    seeds = [2, 1]
    [methods.Z]
    server_sgd_momentum = 0.9
    [methods.A]
    client_learning_rate = {{ log10 = [{(start - below) / 10}, {(start + above) / 10}, 0.1] }}
    client_batch_size = [10, 20]
    """
    (point,) = points_of(narrow, validation_fraction=0.1)
    assert point.name in {point.name for point in points_of(wide)}


def test_names_are_readable_and_stay_in_the_root():
    (point,) = points_of('name = "../up"\n[methods."<b>/=1+1 μ"]')
    assert point.name == f"___up-digits-_b___1+1_μ-clr0.1-slr1-seed1-{point.config.digest}"
    assert (point.labels["sweep"], point.labels["method"]) == ("../up", "<b>/=1+1 μ")


def test_runs_that_share_data_and_graphs_are_neighbours():
    points = points_of("""
    [grid]
    client_learning_rate = [0.1, 0.2]
    server_sgd_momentum = [0, 0.9]
    partition_seed = [1, 2]
    """)
    assert values_of(in_warm_order(points), "partition_seed", "server_sgd_momentum") == [
        (seed, momentum) for seed in (1, 2) for momentum in (0, 0.9) for _ in range(2)
    ]


_RATE = "[grid]\nclient_learning_rate = "
_MISTAKES = [
    ("[methods.Prox0.1]\nseed = 1", 'Quote it: [methods."Prox0.1"]'),
    ("[grid]\nlr = [1]", "Did you mean client_learning_rate or server_learning_rate?"),
    ("\nsedes = [1]", "line 2: sedes is not a known key. Did you mean seeds?"),
    ("total_rounds = 3", "line 1: total_rounds is not a known key. It is a flag"),
    ("[flags]\n\n# a note\ntotal_round = 3", "line 4: flags.total_round is not a flag. Did you"),
    ("[flags]\nseeds = [1]", "line 2: flags.seeds belongs at the top"),
    ("[flags]\nseed = [1, 2]", "line 2: flags.seed has several values"),
    ("[flags]\ntask = 'digit'", "line 2: flags.task must be one of"),
    ("[flags]\ntotal_rounds = 2020-01-01", "line 2: flags.total_rounds must be a whole number"),
    ("[flags]\nexperiment_name = 'x'", "line 2: flags.experiment_name is set, but a sweep"),
    ("[flags]\nplugin = 'absent.py'", "line 2: flags.plugin names absent.py"),
    ("[flags]\nclients_per_round = 31", "line 2: flags.clients_per_round is 31, but there are"),
    ("[flags]\nseed = 1\n[grid]\nseed = [2]", "line 4: grid.seed is set, and so is flags.seed"),
    ("seeds = [1]\n[methods.A]\nseed = 2", "line 3: methods.A.seed is set, and so is seeds"),
    ("seeds = [1, -1]", "line 1: seeds must be at least 0"),
    ("grid = 3", "line 1: grid must be a table"),
    ("[methods]\nA = 3", "line 2: methods.A must be a table"),
    ("name = ''", "line 1: name must be a line of 1 to 60"),
    ("[grid]\nworkers = [1, 2]", "line 2: grid.workers holds for the whole sweep"),
    ("[grid]\ntotal_rounds = [1, 2]", "line 2: grid.total_rounds is all that some runs differ in"),
    ("[grid]\nserver_adam_epsilon = [1]", "line 2: grid.server_adam_epsilon applies to no run"),
    (_RATE + "[1]\n[methods.A]\nclient_learning_rate = 2", "line 2: grid.client_learning_rate is"),
    (_RATE + "[\n  0.1,\n  -1,\n]\nseed = 1", "line 2: grid.client_learning_rate must be at least"),
    (_RATE + "[nan]", "must be a finite number"),
    (_RATE + "[]", "line 2: grid.client_learning_rate is an empty list"),
    (_RATE + "{ log = [0, 1, 1] }", "must be a value, a list, { log10"),
    (_RATE + "{ log10 = [0, 1, 0.3] }", "does not get from 0 to 1 in steps of 0.3"),
    (_RATE + "{ log10 = [0, 1, 0] }", "does not get from"),
    (_RATE + "{ log10 = [0, inf, 1] }", "needs three finite numbers"),
    (_RATE + "{ log10 = [1e9, 1e9, 1] }", "takes powers"),
    (_RATE + "{ linear = [0, 1, 1e-200] }", "has more than 20,000 values"),
    (
        _RATE + "{ linear = [1, 200, 1] }\nseed = { linear = [0, 100, 1] }",
        "line 2: grid.client_learning_rate has 200 values, and the grid 20,200 points",
    ),
    (
        "[methods.A]\nseed = [\n1]\r\n[methods.B]\r\nserver_optimizer = 'adam'",
        "line 4: methods.B cannot run: --server_learning_rate is required",
    ),
    ("[halving]\nround = [2]", "line 2: halving.round is not a known key. Did you mean rounds?"),
    ("[halving]\nrounds = [5, 2]", "line 2: halving.rounds must be rising"),
    ("[halving]\nrounds = [200]", "line 2: halving.rounds has round 200, but no run goes beyond"),
    ("[halving]\nkeep = 0.5", "line 2: halving.keep is set, but the rounds"),
    ("[halving]\nrounds = 2\nmetric = 'test/loss'", "line 3: halving.metric must be a train/"),
    ('[slurm]\npartition = "a\\nb"', "line 2: slurm.partition must be one word"),
    ("[grid]\nseed = = 1", "is not valid TOML: Invalid value (at line 2, column 8)"),
    ("\nseeds = [" + "9" * 5000 + "]", "line 2: a number has more than 300 digits"),
    ("[halving]\nrounds = 0x" + "f" * 5000, "line 2: halving.rounds has a number of more than"),
    ("name = [{ a = 0o" + "7" * 5000 + " }]", "line 1: name.a has a number of more than"),
    ("seeds = " + "[" * 99 + "]" * 99, "line 1: seeds is nested too deeply"),
    ("#" * 100_001, "is no grid file"),
]


@pytest.mark.parametrize(("text", "message"), _MISTAKES, ids=[m for _, m in _MISTAKES])
def test_a_mistake_is_placed_before_anything_is_written(cli, text, message):
    status, _, err = cli("sweep", write_grid(text))
    assert status == 2
    assert err.startswith("error: grid.toml") and message in err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a grid file"),
        (["absent.toml"], "Cannot read absent.toml"),
        (["grid.toml", "other.toml"], "Give one grid file"),
        (["grid.toml", "--seed=-1"], "--seed must be at least 0"),
        (["grid.toml", "--server_adam_epsilon=1"], "--server_adam_epsilon applies to no run"),
        (["grid.toml", "--devices=gpu:99"], "--devices names gpu:99, but there is only cpu:0"),
        (["grid.toml", "--slurm_cpus=2"], "--slurm_cpus is set, but --executor is local"),
    ],
)
def test_bad_command_lines(cli, arguments, message):
    write_grid("")
    status, _, err = cli("sweep", *arguments)
    assert status == 2 and message in err


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.toml")), ids=lambda p: p.name)
def test_our_grids_are_sound(cli, path):
    status, out, _ = cli("sweep", path, "--dry_run", "--seed=1")
    assert status == 0 and "to run" in out
    assert not Path("runs").exists()


def test_listing_and_status_do_not_import_tensorflow():
    Path("runs/results").mkdir(parents=True)
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from fedopt.cli.main import call; "
        f"assert not call(['sweep', {write_grid('')!r}, '--dry_run', '--executor=ray']); "
        "assert not call(['status']); assert not {'tensorflow', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
