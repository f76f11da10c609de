"""Optimizers, schedules and bookkeeping for users' own absl programs and training loops."""

from fedopt.optimizer_utils.csv_files import (
    atomic_read_from_csv,
    atomic_write_series_to_csv,
    atomic_write_to_csv,
)
from fedopt.optimizer_utils.optimizer_flags import (
    create_optimizer_fn_from_flags,
    define_optimizer_flags,
    remove_unused_flags,
)
from fedopt.optimizer_utils.recording import (
    get_hparam_flags,
    lookup_flag_values,
    record_hparam_flags,
    record_new_flags,
)
from fedopt.optimizer_utils.schedules import (
    create_lr_schedule_from_flags,
    define_lr_schedule_flags,
    exp_decay_schedule_builder,
    inv_lin_schedule_builder,
    inv_sqrt_schedule_builder,
    warmup_and_decay_schedule_builder,
)
from fedopt.optimizer_utils.stateful import StatefulOptimizer
from fedopt.sweep import hparams_to_str, iter_grid, launch_experiment

__all__ = [
    "StatefulOptimizer",
    "atomic_read_from_csv",
    "atomic_write_series_to_csv",
    "atomic_write_to_csv",
    "create_lr_schedule_from_flags",
    "create_optimizer_fn_from_flags",
    "define_lr_schedule_flags",
    "define_optimizer_flags",
    "exp_decay_schedule_builder",
    "get_hparam_flags",
    "hparams_to_str",
    "inv_lin_schedule_builder",
    "inv_sqrt_schedule_builder",
    "iter_grid",
    "launch_experiment",
    "lookup_flag_values",
    "record_hparam_flags",
    "record_new_flags",
    "remove_unused_flags",
    "warmup_and_decay_schedule_builder",
]
