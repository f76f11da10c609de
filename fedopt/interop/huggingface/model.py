"""A pretrained model with its adapter, as a run trains it."""

import contextlib
import copy
import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedopt.backend import Params, Tensor
from fedopt.engines.torch import draws
from fedopt.interop.huggingface import Tuning, adapters, dropout, networks, probing, saving
from fedopt.interop.huggingface.loading import Base, is_within
from fedopt.interop.torch.model import TorchModel
from fedopt.interop.torch.module import ModuleProperties, named_weights
from fedopt.interop.torch.probing import properties_of
from fedopt.models.base import Arrays, Score
from fedopt.rounds.scoring import Exponential
from fedopt.xp.torch import device

_FIRST_FACTOR = re.compile(r"(\.lora_(?:embedding_)?)A\.")
_TEXT_NETWORKS: dict[str, Any] = {
    "texts": networks.TextClassifier,
    "language": networks.TokenPredictor,
    "chat": networks.TokenPredictor,
    "seq2seq": networks.Translator,
}


class PretrainedModel(TorchModel):
    """A classifier. Its weights are named as in Transformers, with PEFT's layers among them."""

    export_format = "folder"

    def __init__(self, base: Base, tuning: Tuning) -> None:
        super().__init__(self._network, "cross_entropy", ["accuracy"])
        self._base, self._tuning, self.snapshot = base, tuning, base.snapshot
        has_one_stack = base.objective not in ("images", "seq2seq")
        self._skipper = probing.skipper_for(base) if has_one_stack else None

    def with_rank(self, rank: int) -> "PretrainedModel":
        other = copy.copy(self)
        other._tuning, other.build = self._tuning._replace(lora_rank=rank), other._network
        return other

    def low_rank_pairs(self, names: Collection[str]) -> list[tuple[str, str]]:
        firsts = (name for name in names if adapters.is_lora(name) and _FIRST_FACTOR.search(name))
        return [(name, _FIRST_FACTOR.sub(r"\1B.", name)) for name in firsts]

    def _network(self) -> networks.TransformerModule:
        model = adapters.adapted(self._base, self._tuning)
        last_layer = networks.last_layer_of(model, self._base.head)
        if self._base.objective == "images":
            network = networks.TransformerModule(model, last_layer)
        else:
            network = _TEXT_NETWORKS[self._base.objective](model, last_layer, self._skipper)
        network.freeze_statistics()
        return network

    def _properties_of(self, module: Any) -> ModuleProperties:
        """Transformers' own layers leave their weights alone, so threads share the frozen ones."""
        self._purity = "is one of Transformers', which are not traced"
        return properties_of(module, self._sample, ModuleProperties(changes_itself=False))

    def _take_up(self, module: Any, properties: ModuleProperties) -> None:
        # The network notes its features itself.
        super()._take_up(module, dataclasses.replace(properties, head=None))
        self._is_watched = bool(properties.draws)
        weights, _ = named_weights(module)
        self.restorable_weights = frozenset(
            name for name in weights if not (adapters.is_lora(name) or name in self._base.new)
        )
        if self._base.head:
            self._head = [name for name in weights if is_within(name, self._base.head)]
        else:
            last = set(map(id, module.whole.get_output_embeddings().parameters()))
            self._head = [name for name, weight in weights.items() if id(weight) in last]

    def _keyed(self, key: Tensor) -> contextlib.AbstractContextManager[None]:
        """The trial on a CPU saw none of our dropout, which on a GPU is PyTorch's again."""
        if device().type == "cpu":
            return dropout.keyed(key)
        return contextlib.nullcontext() if self._is_watched else draws.keyed(key, {"device"})

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        if training:
            return self.forward(params, x, key)[0]
        return super().apply(params, x, key, training)

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        with self._keyed(key):
            return super().forward(params, x, key)

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        return {**super().weight_groups(names), "head": self._head}

    def export_to(self, path: Path, weights: Arrays) -> None:
        saving.save(self._base, self._tuning, weights, path)


class PretrainedLanguageModel(PretrainedModel):
    """Its targets `y` are only each row's number of scored tokens: those are in the inputs."""

    def __init__(self, base: Base, tuning: Tuning) -> None:
        if base.objective != "seq2seq":
            probing.check_causal(base)
        super().__init__(base, tuning)

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        loss, hits = (outputs * mask[:, None]).sum(0)
        tokens = y.dot(mask)
        sums = {
            "loss": (loss, tokens),
            "perplexity": Exponential(loss, tokens),
            "accuracy": (hits, tokens),
            "num_tokens": (tokens, None),
        }
        return Score(loss / tokens.clamp(min=1), sums)
