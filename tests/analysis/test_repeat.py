"""The command that repeats a winner gives the same experiment."""

import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import fedopt
from fedopt import presets
from fedopt.analysis.render.commands import repeat_command
from fedopt.errors import InputError
from fedopt.flags.config import Config
from fedopt.flags.parsing import parse_run
from fedopt.flags.sections import CHOICES
from tests.analysis.made_up import make_run, summary
from tests.support import timeless


def assert_repeats(flags):
    original = Config.from_flags(flags)
    command = repeat_command(original.flatten())
    again = Config.from_flags(parse_run(shlex.split(command)[2:]))
    assert (again.digest, again.differences(original.flatten())) == (original.digest, {}), command
    return command


def test_defaults_and_places_are_left_out():
    flags = {"seed": 3, "threads": 2, "experiment_name": "x", "root_output_dir": "y"}
    assert assert_repeats(flags) == (
        "fedopt run --task=digits --total_rounds=200 --seed=3 --client_learning_rate=0.1 "
        "--server_learning_rate=1.0"
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"seed": 2, "client_datasets_random_seed": 1},
        {"server_sgd_momentum": 0.9, "server_sgd_nesterov": True, "client_learning_rate": 10**-1.5},
        {
            "client_lr_schedule": "exp_decay",
            "client_lr_decay_steps": 5,
            "client_lr_decay_rate": 0.5,
        },
        {"clip_norm": 1, "dp_target_epsilon": 2, "total_rounds": 7},
        {"partition": "dirichlet", "num_clients": 9, "task": "emnist_character"},
        {"corrupted_fraction": 0.2, "corruption": "flip_labels", "engine": "tff"},
    ],
)
def test_unusual_settings(flags):
    assert_repeats(flags)


def test_every_component_and_preset():
    rates = {"client_optimizer": "client_learning_rate", "server_optimizer": "server_learning_rate"}
    cases = [{"preset": name} for name in presets.available()]
    for choice in CHOICES:
        rate = {rates[choice.attribute]: 0.5} if choice.attribute in rates else {}
        cases += [{choice.attribute: name, **rate} for name in choice.registry]

    def is_complete(flags):
        try:
            return bool(Config.from_flags(flags))
        except InputError:
            return False

    complete = list(filter(is_complete, cases))
    assert len(complete) > 0.7 * len(cases)
    for flags in complete:
        assert_repeats(flags)


def test_a_shell_gets_awkward_paths_unchanged():
    path = Path("it's $HOME; `x` *.npz")
    path.touch()
    command = assert_repeats({"initial_weights": str(path)})
    script = f'fedopt() {{ printf "%s\\n" "$@"; }}; {command}'
    words = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    assert f"--initial_weights={path}" in words.splitlines()


def test_a_plugin_is_named_but_never_run(cli):
    Path("mine.py").write_text("open('ran', 'w')")
    own = {"plugin": ["mine.py"], "server_optimizer": "mine", "server_mine_beta": 0.5}
    make_run("a", recorded=own)
    assert cli("report", "runs", "--noplots").status == 0
    words = set(summary()[0]["command"].split())
    assert {"--plugin=mine.py", "--server_optimizer=mine", "--server_mine_beta=0.5"} <= words
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"task": "toy"},
        {"task": "digits", "plugin": ["a.py"], "x; y": 1},
        {"task": "digits", "model": "<build 1f2e3d4c>"},
    ],
)
def test_no_command_is_better_than_a_wrong_one(settings):
    assert repeat_command(settings) is None


def test_the_pasted_command_gives_the_same_numbers(cli):
    first = fedopt.run(total_rounds=2, seed=4, server_sgd_momentum=0.9, root_output_dir="first")
    assert cli("report", "first", "--noplots").status == 0
    assert cli(*shlex.split(summary()[0]["command"])[1:]).status == 0
    again = fedopt.Result(Path("runs/results", first.name))
    pd.testing.assert_frame_equal(
        timeless(again.metrics), timeless(first.metrics), check_exact=True
    )
