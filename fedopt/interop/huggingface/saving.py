"""Saves a fine-tuned model as a folder that Transformers or PEFT opens."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import peft

from fedopt.errors import FlagError
from fedopt.interop.huggingface import Tuning, adapters
from fedopt.interop.huggingface.loading import Base, is_within
from fedopt.interop.huggingface.opening import quietly
from fedopt.interop.torch.module import named_weights
from fedopt.models.base import Arrays
from fedopt.xp.torch import torch
from fedopt.xp.torch.arrays import from_numpy, to_numpy


def _filled(base: Base, weights: Arrays) -> Any:
    """A copy of the model with these values. They replace its tensors, which are the base's."""
    module = base.copy()
    for name, weight in named_weights(module)[0].items():
        weight.data = from_numpy(np.require(weights[name], requirements=["C", "W"]))
    return module


def _with_adapter(base: Base, tuning: Tuning, weights: Arrays) -> Any:
    plain = {name.replace(".base_layer.", "."): values for name, values in weights.items()}
    for name, weight in named_weights(base.module)[0].items():
        if not is_within(name, base.head) and not np.array_equal(plain[name], to_numpy(weight)):
            raise FlagError(
                "out",
                f"names a folder, but --initial_weights changed {name}, which an adapter cannot "
                "hold. Export to .safetensors.",
            )
    config = adapters.lora_config(base, tuning)
    config = dataclasses.replace(config, modules_to_save=list(base.head) or None)
    module = _filled(base, plain)
    module.name_or_path = module.config.name_or_path = base.snapshot.name
    model = peft.get_peft_model(module, config, revision=base.snapshot.revision)
    for name, weight in module.named_parameters():
        if adapters.is_lora(name):
            weight.data = torch.tensor(weights[name])
    return model


def save(base: Base, tuning: Tuning, weights: Arrays, folder: Path) -> None:
    with quietly(), torch.random.fork_rng(devices=[]):
        if tuning.adapter == "lora":
            model = _with_adapter(base, tuning, weights)
            # By default PEFT asks the hub whether the vocabulary has changed.
            model.save_pretrained(str(folder), save_embedding_layers=False)
            if base.head:
                # An adapter's own files do not name the classes.
                model.config.save_pretrained(folder)
            else:
                base.module.generation_config.save_pretrained(folder)
        else:
            _filled(base, weights).save_pretrained(folder)
        base.preprocessor.save(folder, base.adds_bos)
