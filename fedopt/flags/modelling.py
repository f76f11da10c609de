"""The flags that choose a model, its framework, and which of its weights change."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedopt import plugins
from fedopt.errors import FlagError, SettingError, did_you_mean
from fedopt.settings import Settings, setting
from fedopt.usercode import objects


@dataclass(frozen=True)
class Modelling(Settings):
    model: str | None = setting(
        None, "FILE.py:NAME, a function that returns a torch.nn.Module or a Keras model."
    )
    outputs: Literal["logits", "probabilities"] | None = setting(
        None, "What your network gives, where the loss does not say.", role="method"
    )
    backend: Literal["tensorflow", "torch"] | None = setting(
        None, "The framework; by default the model's own, else tensorflow.", role="method"
    )
    precision: Literal["float32", "bfloat16"] = setting(
        "float32",
        "Of the forward and backward pass, on PyTorch; weights stay float32.",
        role="method",
    )
    freeze: tuple[str, ...] = setting(
        (), "Weights that never change: a glob, :head or :batch_norm.", role="method"
    )

    def validate(self) -> None:
        if self.model is None or is_label(self.model):
            return
        file, _, name = self.model.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise SettingError(
                "model", f"must be FILE.py:NAME, as in cnn.py:build, not {self.model!r}."
            )
        if not Path(file).expanduser().is_file():
            raise SettingError("model", f"names {file}, which is not a file.")


@dataclass(frozen=True)
class Personalization(Settings):
    personal_weights: tuple[str, ...] = setting(
        (),
        "Weights that each client keeps and never sends: a glob, :head or :batch_norm.",
    )
    finetune_epochs: int = setting(
        0,
        "Passes over its own rows that a client makes before it is scored.",
        at_least=0,
        at_most=100_000,
    )
    finetune_learning_rate: float | None = setting(
        None, "The rate of those passes; by default the client's, before any decay.", above=0
    )


def is_label(model: str) -> bool:
    """Whether the flag stands for a function that was given from Python."""
    return str(model).startswith("<")


def _refuse_built_model(build: Callable[..., Any]) -> None:
    if hasattr(type(build), "state_dict") or hasattr(type(build), "trainable_weights"):
        raise FlagError(
            "model",
            "takes a function that builds the model, so that --seed can draw its weights. "
            "To start from those of a model that you have, pass `lambda: model`.",
        )


def label_of(build: Callable[..., Any]) -> str:
    """What stands for a function in a run's settings, such as `<build 1f2e3d4c>`."""
    _refuse_built_model(build)
    name = getattr(getattr(build, "func", build), "__name__", type(build).__name__).strip("<>")
    return f"<{name} {objects.digest_of(build)[-8:]}>"


def digest_of(model: str | Callable[..., Any]) -> str:
    """Of the code that --model uses."""
    if callable(model):
        return objects.digest_of(model)
    file, _, name = model.rpartition(":")
    return model if is_label(model) else plugins.digest_in_file(file, name, "model")


def function_named(model: str) -> Callable[..., Any]:
    """Runs the file, unless this version of it has run already."""
    if is_label(model):
        raise FlagError("model", f"is {model}, a function that only its own Python process has.")
    file, _, name = model.rpartition(":")
    members = vars(plugins.module_of_file(file, "model"))
    if not callable(members.get(name)):
        functions = [other for other, member in members.items() if callable(member)]
        raise FlagError(
            "model", f"names {name}, which {file} lacks.{did_you_mean(name, functions)}"
        )
    _refuse_built_model(members[name])
    return members[name]
