from dataclasses import dataclass

import numpy as np
import pytest
from absl import flags

from fedopt import optimizer_utils as utils
from fedopt import schedules, tf
from fedopt.optimizer_utils.schedules import rate_fn
from tests.support import golden

SCHEDULES = golden("schedules")
PARSERS = {"float": "float", "int": "int", "bool": "bool", "string": "string"}
PARSERS |= {"enum": "string enum", "multi_string": "multi string"}
BUILDERS = {
    "exp_decay": utils.exp_decay_schedule_builder,
    "inv_lin_decay": utils.inv_lin_schedule_builder,
    "inv_sqrt_decay": utils.inv_sqrt_schedule_builder,
}

each_prefix = pytest.mark.parametrize(("prefix", "p"), [("side", "side_"), ("", "")])


def define(*prefixes):
    for prefix in prefixes:
        utils.define_optimizer_flags(prefix)
        utils.define_lr_schedule_flags(prefix)


@each_prefix
def test_flags_have_the_references_names_types_and_defaults(parse, prefix, p):
    define(prefix)
    for expected in golden("optimizers")["flags"]:
        flag = flags.FLAGS[p + expected["name"]]
        assert flag.flag_type() == PARSERS[expected["type"]], flag.name
        assert flag.default == expected["default"], flag.name


@each_prefix
def test_each_call_makes_a_fresh_optimizer_from_the_flags_as_they_were(parse, prefix, p):
    define(prefix)
    given = ["optimizer=lars", "learning_rate=0.1", "lars_momentum=0.5", "lars_name=Mine"]
    given += [f"lars_exclude_from_weight_decay={x}" for x in "ab"] + ["clip_threshold=2"]
    parse(*(f"--{p}{flag}" for flag in given))
    create = utils.create_optimizer_fn_from_flags(prefix)
    parse(f"--{p}lars_momentum=0.7")
    expected = {"optimizer": "lars", "learning_rate": 0.1, "momentum": 0.5, "clip_threshold": 2}
    expected["exclude_from_weight_decay"] = ["a", "b"]
    assert {key: create().get_config()[key] for key in expected} == expected
    assert (create(5).learning_rate, create(learning_rate=6).learning_rate) == (5, 6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("adam_beta_1=0.5", "--c_optimizer is required"),
        ("optimizer=adamw adam_beta_1=0.9 sgd_name=x", "ignore --c_adam_beta_1, --c_sgd_name"),
        ("optimizer=adam adamax_beta_1=0.5 learning_rate=1", "ignore --c_adamax_beta_1"),
        ("optimizer=adam", "--c_learning_rate is required"),
        ("optimizer=adam learning_rate=-1", "--c_learning_rate must be at least 0"),
        ("optimizer=yogi learning_rate=1 yogi_activation=relu", "--c_yogi_activation must be"),
        ("optimizer=sgd learning_rate=1 lr_scale=-1", "--c_lr_scale must be at least 0"),
    ],
)
def test_bad_optimizer_flags(parse, given, message):
    define("c")
    parse(*(f"--c_{flag}" for flag in given.split()))
    with pytest.raises(ValueError, match=message):
        utils.create_optimizer_fn_from_flags("c")


def test_a_flag_changed_in_code_counts_as_set(parse):
    define("c")
    parse("--c_optimizer=sgd", "--c_learning_rate=1")
    flags.FLAGS.c_adam_beta_1 = 0.5
    with pytest.raises(ValueError, match="--c_adam_beta_1"):
        utils.create_optimizer_fn_from_flags("c")


def test_prefixes_and_other_flags_do_not_interfere(parse):
    define("c", "c_adam", "")
    flags.DEFINE_string("c_sgd_foo", "", "The program's own.")
    parse("--c_optimizer=sgd", "--c_learning_rate=1", "--c_adam_optimizer=yogi", "--c_sgd_foo=1")
    assert utils.create_optimizer_fn_from_flags("c")().get_config()["optimizer"] == "sgd"


def test_flags_must_be_defined_once(parse, caplog):
    for create in (utils.create_optimizer_fn_from_flags, utils.create_lr_schedule_from_flags):
        with pytest.raises(ValueError, match=r"is not defined. Call define_\w+\('c'\)"):
            create("c")
    utils.define_lr_schedule_flags("c")
    assert "Schedules need --c_learning_rate" in caplog.text
    utils.define_optimizer_flags("c")
    for again in (utils.define_optimizer_flags, utils.define_lr_schedule_flags):
        with pytest.raises(flags.DuplicateFlagError):
            again("c")


@each_prefix
def test_remove_unused_flags(prefix, p):
    kept = ["adamw_beta_1", "optimizer", "lr_schedule", "adamantine"]
    kept += ["sgd_optimizer", "sgd_learning_rate"]
    dropped = ["adam_beta_1", "adamax_epsilon", "yogi_of_an_old_release", "sgd_momentum"]
    hparams = dict.fromkeys([p + key for key in dropped + kept] + ["server_adam_beta_1"], "adamw")
    pruned = utils.remove_unused_flags(prefix, hparams)
    assert list(pruned) == [*(p + key for key in kept), "server_adam_beta_1"]
    assert len(hparams) == len(pruned) + len(dropped)


@pytest.mark.parametrize("hparams", [{}, {"c_optimizer": None}, {"c_optimizer": ""}])
def test_pruning_needs_an_optimizer(hparams):
    with pytest.raises(ValueError, match="c_optimizer"):
        utils.remove_unused_flags("c", hparams)


def check_rates(rate, expected):
    rounds = tf.range(len(expected))
    traced = tf.function(rate, autograph=False).get_concrete_function(rounds[0])
    for rates in ([rate(r) for r in range(len(expected))], [traced(r).numpy() for r in rounds]):
        np.testing.assert_allclose(rates, expected, **SCHEDULES["tolerance"])
    return {operation.type for operation in traced.graph.get_operations()}


@pytest.mark.parametrize("case", SCHEDULES["cases"], ids=lambda case: case["id"])
def test_schedules_take_numbers_and_tensors(parse, case):
    arguments = {name.removeprefix("lr_"): value for name, value in case["args"].items()}
    base = arguments.pop("learning_rate", 1)
    define("")
    given = (f"--lr_{name}={value}" for name, value in arguments.items())
    parse(f"--lr_schedule={case['schedule']}", f"--learning_rate={base}", *given)
    operations = check_rates(utils.create_lr_schedule_from_flags(""), case["values"])
    assert not any("PyFunc" in operation for operation in operations)
    if builder := BUILDERS.get(case["schedule"]):
        warmup = arguments.pop("warmup_steps", None)
        rate = utils.warmup_and_decay_schedule_builder(base, warmup, builder(base, **arguments))
        check_rates(rate, case["values"])


def test_cosine_ends_with_the_programs_total_rounds(parse):
    define("c")
    flags.DEFINE_integer("total_rounds", 3, "The program's own.")
    parse("--c_lr_schedule=cosine", "--c_learning_rate=4")
    check_rates(utils.create_lr_schedule_from_flags("c"), [4, 3, 1, 0, 0])


def test_a_schedule_in_plain_python_takes_a_tensor_too():
    @dataclass(frozen=True)
    class Listed(schedules.Schedule):
        def __call__(self, round_index):
            return self.learning_rate * [3, 1, 2][round_index]

    check_rates(rate_fn(Listed(0.5)), [1.5, 0.5, 1])


def test_warmup_before_a_function_of_ones_own():
    check_rates(utils.warmup_and_decay_schedule_builder(1, 2, lambda _: 0.25), [0.5, 1, 0.25])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("lr_schedule=noam", "--c_learning_rate is required"),
        ("learning_rate=1 lr_schedule=exp_decay lr_decay_steps=1", "--c_lr_decay_rate is required"),
        ("learning_rate=1 lr_schedule=exp_decay lr_decay_steps=0", "--c_lr_decay_steps must be"),
        ("learning_rate=1 lr_schedule=cosine", "--c_lr_total_steps is required"),
    ],
)
def test_bad_schedule_flags(parse, given, message):
    define("c")
    parse(*(f"--c_{flag}" for flag in given.split()))
    with pytest.raises(ValueError, match=message):
        utils.create_lr_schedule_from_flags("c")


def test_an_ignored_schedule_flag_draws_a_warning(parse, caplog):
    define("c")
    parse("--c_learning_rate=2", "--c_lr_decay_rate=0.5")
    assert utils.create_lr_schedule_from_flags("c")(9) == 2
    assert "--c_lr_decay_rate is ignored" in caplog.text
