"""Pretrained models. Importing a module of this package imports PyTorch and Transformers."""

from typing import Literal, NamedTuple

Objective = Literal["texts", "language", "chat", "seq2seq", "images"]
"""To classify texts, to predict their tokens in one of three ways, or to classify images."""


class Tuning(NamedTuple):
    """The flags of these names."""

    adapter: str
    lora_rank: int
    lora_alpha: float
    lora_targets: tuple[str, ...]
    lora_dropout: float
    pretrained_dtype: str
