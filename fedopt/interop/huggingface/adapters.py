"""Decides what is trained of a pretrained model, and adds LoRA's layers to it."""

from typing import Any

import peft
from transformers.pytorch_utils import Conv1D

from fedopt.data.spelling import some_of
from fedopt.errors import FlagError, did_you_mean
from fedopt.interop.huggingface import Tuning
from fedopt.interop.huggingface.loading import Base, is_within
from fedopt.interop.huggingface.opening import first_line, quietly
from fedopt.xp.torch import torch

LINEAR = (torch.nn.Linear, Conv1D)
_ADAPTABLE = (*LINEAR, torch.nn.Embedding, torch.nn.Conv1d, torch.nn.Conv2d)
_ALL = "all-linear"
_QUERY_AND_VALUE = (("query", "value"), ("q_proj", "v_proj"), ("q_lin", "v_lin"), ("q", "v"))
_PEFT_TASKS = {
    "texts": "SEQ_CLS",
    "language": "CAUSAL_LM",
    "chat": "CAUSAL_LM",
    "seq2seq": "SEQ_2_SEQ_LM",
    "images": None,
}


def _targets(base: Base, asked: tuple[str, ...]) -> list[str] | str:
    layers = [
        f".{name}"
        for name, layer in base.module.named_modules()
        if isinstance(layer, _ADAPTABLE) and not is_within(name, base.head)
    ]
    kinds = sorted({name.rpartition(".")[2] for name in layers})
    named = [name.strip() for given in asked for name in given.split(",")]
    if named == [_ALL]:
        return _ALL
    # PEFT would pass over a name that matches nothing, if another matches.
    for name in named:
        if not any(layer.endswith(f".{name}") for layer in layers):
            raise FlagError(
                "lora_targets",
                f"has {name!r}, which is no layer of the model.{did_you_mean(name, kinds)} "
                f"Give some of {some_of(kinds, 30)}; or {_ALL} alone.",
            )
    model_type = base.module.config.model_type
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model_type)
    pair = next((list(pair) for pair in _QUERY_AND_VALUE if {*pair} <= {*kinds}), None)
    if targets := named or usual or pair:
        return targets
    raise FlagError(
        "lora_targets",
        f"is required, as no layers are usual for a {model_type}. Give some of "
        f"{some_of(kinds, 30)}; or set --adapter=head.",
    )


def lora_config(base: Base, tuning: Tuning) -> Any:
    return peft.LoraConfig(
        task_type=_PEFT_TASKS[base.objective],
        r=tuning.lora_rank,
        lora_alpha=tuning.lora_alpha,
        lora_dropout=tuning.lora_dropout,
        target_modules=_targets(base, tuning.lora_targets),
        exclude_modules=[n for n, _ in base.module.named_modules() if is_within(n, base.head)],
    )


def is_lora(name: str) -> bool:
    return ".lora_" in name


def adapted(base: Base, tuning: Tuning) -> Any:
    """A copy of the model in which just the weights that are trained require a gradient."""
    module = base.copy()
    if tuning.adapter == "lora":
        config = lora_config(base, tuning)
        try:
            with quietly():
                peft.inject_adapter_in_model(config, module)
        except ValueError as error:
            raise FlagError("lora_targets", f"does not fit: {first_line(error)}") from error
    for name, weight in module.named_parameters():
        weight.requires_grad_(
            tuning.adapter == "full" or is_lora(name) or is_within(name, base.head)
        )
        if weight.requires_grad:
            weight.data = weight.data.float()
    return module
