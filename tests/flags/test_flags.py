import csv
import subprocess
import sys
from pathlib import Path

import pytest

import fedopt
from fedopt.flags.config import Config
from fedopt.flags.parsing import parse_run
from tests.support import FIXTURES, ROOT

DECAY = "--client_lr_schedule=exp_decay"
REFUSED = {
    f"{DECAY} --client_lr_decay_rate=0.5": "--client_lr_decay_steps is required",
    f"{DECAY} --client_lr_decay_steps=5": "--client_lr_decay_rate is required",
    "--server_lr_decay_steps=5": "--server_lr_decay_steps is set, but --server_lr_schedule is",
    "--client_learning_rate=-1": "--client_learning_rate must be at least 0",
    "--client_learning_rate=nan": "--client_learning_rate must be a finite number",
    "--client_learning_rate=0,1": "--client_learning_rate must be a finite number, not '0,1'",
    "--server_optimizer=adam": "--server_learning_rate is required, as --server_optimizer is adam",
    "--server_optimizer=adam --server_learning_rate=1 --server_adam_beta_1=1.5": (
        "--server_adam_beta_1 must be at least 0 and below 1, not 1.5"
    ),
    "--server_optimizer=yogi --server_learning_rate=1 --server_adam_epsilon=1e-7": (
        "--server_adam_epsilon is set, but --server_optimizer is yogi. "
        "Did you mean --server_yogi_epsilon?"
    ),
    "--client_adam_name=Adam": "--client_adam_name is set, but --client_optimizer is sgd",
    "--emnist_character_model_id=cnn": "--emnist_character_model_id is set, but --task is digits",
    "--client_learnin_rate=1": "is not a flag. Did you mean --client_learning_rate?",
    "--server_optimizer=Adam": "not 'Adam'. Did you mean adam?",
    "--server_optimizer=adma": "Did you mean adam?",
    "--algorithm=fedbn": "fedavg with --preset=fedbn",
    "--algorithm=smooth": "A plug-in's names need its --plugin",
    "--radius=1": "Did you mean --centered_clipping_radius",
    "--server_optimizer=mine": "A plug-in's names need its --plugin",
    "--algorithm=FedAdam": "is 'FedAdam', which is fedavg with --server_optimizer=adam",
    "--lr=1": "Did you mean --client_learning_rate or --server_learning_rate?",
    "--client_lr=1": "Did you mean --client_learning_rate?",
    "--clients_per_round=31": "--clients_per_round is 31, but there are only 30 clients",
    "--total_rounds=2.5": "--total_rounds must be a whole number",
    "--total_rounds": "--total_rounds",
    "--client_sgd_nesterov false": "'false' is not a flag",
    "--client_sgd_nesterov=perhaps": "--client_sgd_nesterov=perhaps",
    "--experiment_name=../x": "--experiment_name must name a folder inside",
    "--experiment_name=/tmp/x": "--experiment_name must name a folder inside",
    "--experiment_name=": "--experiment_name must name a folder inside",
    "--task=emnist_character --data_path=absent": "--data_path names 'absent'",
    "--data_path=.": "--data_path is set, but --task=digits",
    f"--root_output_dir={sys.executable}": "--root_output_dir needs",
    "--preset=brt": "--preset is 'brt'",
    "--workers=2": "--workers is set",
    "--flagfile=absent": "absent",
}


@pytest.mark.parametrize("flags", REFUSED)
def test_bad_input_gets_one_line_and_writes_nothing(cli, flags):
    status, out, err = cli("run", *flags.split())
    assert (status, out) == (2, "")
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    assert REFUSED[flags] in err
    assert not list(Path().iterdir())


def test_help_lists_and_errors_load_no_heavy_library():
    commands = [["--help"], ["list"], ["list", "optimizers"], ["list", "presets"]]
    commands += [[name, "--help"] for name in ("run", "list", "data", "sweep", "status", "report")]
    commands += [["run", *flags.split()] for flags in REFUSED]
    script = (
        f"import sys; from fedopt.cli.main import call; statuses = set(map(call, {commands!r}));"
        "print(statuses, {'tensorflow', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {script}"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-1] == "{0, 2} set()"


def test_help_is_short_and_lists_give_the_components_flags(cli):
    text = cli("run", "--help").out
    first_group = text.split("\n\n")[3]
    assert first_group.count("\n  --") == 12
    assert "--client_learning_rate=0.1" in first_group
    assert text.count("\n  --total_rounds") == 1
    assert "--server_lr_decay_steps" in text
    assert "adam_beta_1" not in text
    adam = cli("list", "optimizers", "adam").out
    assert "--P_adam_beta_1=0.9" in adam
    assert "adam_name" not in adam
    assert "Did you mean yogi?" in cli("list", "optimizer", "yogy").err


def test_the_references_own_command_keeps_its_meaning():
    (path,) = FIXTURES.glob("tff_run/results/*/hparams.csv")
    theirs = dict(list(csv.reader(path.read_text().splitlines()))[1:])
    other_tasks = ("cifar100", "emnist_autoencoder", "shakespeare", "stackoverflow")
    theirs = {name: value for name, value in theirs.items() if not name.startswith(other_tasks)}
    config = Config.from_flags(parse_run([f"--{name}={v}" for name, v in theirs.items() if v]))
    ours = {name: "" if value is None else str(value) for name, value in config.flatten().items()}
    assert {name for name in theirs if ours.get(name) != theirs[name]} == {
        "client_sgd_name",
        "server_sgd_name",
    }


def test_absl_spellings_and_flag_files():
    Path("flags").write_text("--total_rounds=3\n--noclient_sgd_nesterov\n")
    given = parse_run(["--flagfile=flags", "--seed", "4", "--server_sgd_nesterov"])
    assert given == {
        "total_rounds": 3,
        "seed": 4,
        "client_sgd_nesterov": False,
        "server_sgd_nesterov": True,
    }


def test_the_default_name_follows_the_experiment_and_nothing_else():
    def name(**flags):
        return Config.from_flags(flags).name

    same = {"total_rounds": 7, "threads": 1, "root_output_dir": "x", "client_learning_rate": 0.1}
    # Users' scripts find their runs by this name, so it must outlive releases.
    assert name(**same) == name() == "digits_fedavg_sgd_a72c1c41cd"
    assert len({name(), name(seed=2), name(server_sgd_momentum=0.9), name(num_clients=9)}) == 4


def test_hparams_hold_the_selected_components_only():
    result = fedopt.run(
        total_rounds=0, server_optimizer="yogi", server_learning_rate=1, num_clients=4
    )
    header, *lines = (result.folder / "hparams.csv").read_text().splitlines()
    assert header == ",0"
    assert {"server_yogi_beta1,0.9", "client_sgd_nesterov,False", "data_path,"} <= set(lines)
    assert "clients_per_round,4" in lines
    assert not [line for line in lines if "server_sgd" in line or "adam" in line or "mnist" in line]
    assert list(result.hparams) == [line.split(",")[0] for line in lines]


@pytest.mark.parametrize("value", [True, "3", [3], None, 2**70])
def test_python_arguments_of_the_wrong_type_are_refused(value):
    with pytest.raises(fedopt.InputError, match="--total_rounds must be a whole number"):
        fedopt.run(total_rounds=value)
