"""What `fedopt export` and `fedopt predict` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fedopt.errors import FlagError, InputError, SettingError
from fedopt.flags.parsing import flags_of, parse
from fedopt.settings import REQUIRED, Settings, setting


@dataclass(frozen=True)
class ModelUse(Settings):
    out: str = setting(REQUIRED, "What to write.")
    client: str | None = setting(None, "After a personal method: use this client's model.")
    overwrite: bool = setting(False, "Replace what is at --out.")
    training_data: str | None = setting(
        None, "Where the run's --data_path or --data is now. Few runs need it, and those say so."
    )
    model: str | None = setting(None, "Where the run's FILE.py:NAME is now.")
    client_model: tuple[str, ...] = setting((), "Likewise, each in its place.")
    loss: str | None = setting(None, "Likewise.")
    train_step: str | None = setting(None, "Likewise.")
    evaluate: str | None = setting(None, "Likewise.")
    client_optimizer: str | None = setting(None, "Likewise.")
    pretrained: str | None = setting(None, "Where the run's pretrained model is now.")
    plugin: tuple[str, ...] = setting((), "Where the run's plug-ins are now.")
    backend: Literal["tensorflow", "torch"] | None = setting(
        None, "The framework for a built-in model; by default the run's."
    )
    devices: str | None = setting(None, "Where to compute, as in `fedopt run`.")


def run_and_flags(
    arguments: Sequence[str], settings: type[ModelUse]
) -> tuple[str, Mapping[str, Any]]:
    """The run's folder, and the flags that were given."""
    given, runs = parse(arguments, flags_of(settings))
    if len(runs) != 1:
        files = "--data_path and --out" if "data_path" in flags_of(settings) else "--out"
        hint = f" Other paths go in {files}." if runs else ""
        raise InputError(
            f"Name one run's folder, such as runs/results/NAME, not {len(runs)}.{hint}"
        )
    try:
        settings(**given)
    except SettingError as error:
        raise FlagError(error.name, error.problem) from None
    return runs[0], given
