"""The flags that choose a model, its framework, and which of its weights change."""

from dataclasses import dataclass
from typing import Literal

from fedopt.errors import SettingError
from fedopt.flags import functions
from fedopt.settings import Settings, setting


@dataclass(frozen=True)
class Modelling(Settings):
    model: str | None = setting(
        None, "FILE.py:NAME, a function that returns a torch.nn.Module or a Keras model."
    )
    client_model: tuple[str, ...] = setting(
        (), "Like --model, but repeatable: the clients are dealt these architectures in turn."
    )
    data: str | None = setting(
        None, "FILE.py:NAME, a function that returns fedopt.data.from_torch(...).", role="ignored"
    )
    loss: str | None = setting(
        None, "FILE.py:NAME, a function of (outputs, targets): the batch's loss.", role="method"
    )
    train_step: str | None = setting(
        None, "FILE.py:NAME, a function of (module, batch) that returns the loss.", role="method"
    )
    evaluate: str | None = setting(
        None, "FILE.py:NAME, a function of (module, batches) that returns a dict of metrics."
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

    @property
    def has_own_model(self) -> bool:
        return bool(self.model or self.client_model)

    def validate(self) -> None:
        for flag in ("data", "model", "client_model", "loss", "train_step", "evaluate"):
            functions.check(flag, getattr(self, flag))
        if self.model and self.client_model:
            raise SettingError("client_model", "is set, and so is --model. Drop one.")
        if self.loss and self.train_step:
            raise SettingError("loss", "is set, but --train_step returns the loss. Drop one.")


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
    finetune_frozen: bool = setting(
        False, "Those passes also train the weights that --freeze names.", role="method"
    )
