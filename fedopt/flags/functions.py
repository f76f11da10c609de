"""Flags that name one of the user's functions: as FILE.py:NAME, or from Python as the object."""

from pathlib import Path
from typing import Any

from fedopt import plugins
from fedopt.data import fingerprint
from fedopt.data.torch_data import TorchData
from fedopt.errors import FlagError, SettingError, did_you_mean
from fedopt.usercode import objects

FLAGS = ("model", "data", "loss", "train_step", "evaluate", "client_optimizer", "client_model")
_SEVERAL = "client_model"
"""The flag whose value is a list of them."""


def each(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def is_label(text: object) -> bool:
    """Whether it stands for an object that was given from Python."""
    return str(text).startswith("<")


def names_one(flag: str, value: object) -> bool:
    """--client_optimizer may also name a component."""
    if flag == _SEVERAL:
        return bool(value) and all(isinstance(one, str) for one in each(value))
    if flag not in FLAGS or not isinstance(value, str):
        return False
    return flag != "client_optimizer" or is_label(value) or ".py" in value


def is_object(flag: str, value: object) -> bool:
    if flag == _SEVERAL:
        return any(map(callable, each(value)))
    return flag in FLAGS and (callable(value) or isinstance(value, TorchData))


def check(flag: str, value: Any) -> None:
    for text in each(value):
        if text is not None and not is_label(text):
            _check_text(flag, text)


def _check_text(flag: str, text: str) -> None:
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        example = "cnn.py:build" if flag.endswith("model") else f"script.py:{flag}"
        raise SettingError(flag, f"must be FILE.py:NAME, as in {example}, not {text!r}.")
    if not Path(file).expanduser().is_file():
        raise SettingError(flag, f"names {file}, which is not a file.")


def _refuse_built_model(flag: str, given: object) -> None:
    kind = type(given)
    is_built = hasattr(kind, "state_dict") or hasattr(kind, "trainable_weights")
    if flag.endswith("model") and is_built:
        raise FlagError(
            flag,
            "takes a function that builds the model, so that --seed can draw its weights. "
            "To start from those of a model that you have, pass `lambda: model`.",
        )


def label_of(flag: str, given: Any) -> Any:
    """What stands for an object in a run's settings, such as `<build 1f2e3d4c>`."""
    if flag == _SEVERAL:
        for one in each(given):
            _refuse_built_model(flag, one)
        return [label_of("model", one) if callable(one) else one for one in each(given)]
    _refuse_built_model(flag, given)
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__).strip("<>")
    return f"<{name} {digest_of(flag, given)[-8:]}>"


def digest_of(flag: str, given: Any) -> str:
    """Of the code that the flag uses."""
    if flag == _SEVERAL:
        has_objects = is_object(flag, given)
        digests = [
            digest_of("model", one) for one in (named(flag, given) if has_objects else each(given))
        ]
        return objects.PREFIX * has_objects + fingerprint.of_value(digests)
    if isinstance(given, TorchData):
        return objects.PREFIX + given.digest
    if not isinstance(given, str):
        return objects.digest_of(given, with_settings=flag != "model")
    file, _, name = given.rpartition(":")
    return given if is_label(given) else plugins.digest_in_file(file, name, flag)


def named(flag: str, value: Any) -> Any:
    """Runs the file, unless this version of it has run already."""
    if flag == _SEVERAL:
        return [one if callable(one) else _named(flag, one) for one in each(value)]
    return _named(flag, value)


def _named(flag: str, text: str) -> Any:
    if is_label(text):
        raise FlagError(flag, f"is {text}, an object that only its own Python process has.")
    file, _, name = text.rpartition(":")
    members = vars(plugins.module_of_file(file, flag))
    if not is_object(flag, members.get(name)):
        others = [other for other, member in members.items() if is_object(flag, member)]
        raise FlagError(flag, f"names {name}, which {file} lacks.{did_you_mean(name, others)}")
    _refuse_built_model(flag, members[name])
    return members[name]
