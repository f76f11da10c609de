"""A Transformers model as a module from a batch of rows to one tensor."""

import contextvars
import inspect
from collections.abc import Collection
from typing import Any

from fedopt import xp
from fedopt.backend import Tensor
from fedopt.interop.huggingface import dropout, generation, packing, padding
from fedopt.models.features import note_features, noting_features, wants_features
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch

_TOKENS_IN_A_GROUP = {"cpu": 512, "cuda": 16_384}
_IGNORED = -100
"""As a label, for Transformers and for PyTorch's loss."""

_predicting: contextvars.ContextVar[Tensor] = contextvars.ContextVar("predicting", default=None)


def _indices(values: Any, place: Any) -> Tensor:
    return torch.as_tensor(values).to(place, non_blocking=True)


def _regrouped(order: list[int], outputs: list[Tensor], features: list[Tensor]) -> Tensor:
    """The groups' outputs as one batch, in its own order again. Any features are noted so too."""
    back = _indices(torch.tensor(order).argsort(), outputs[0].device)
    if features:
        note_features(torch.cat(features)[back])
    return torch.cat(outputs)[back]


def _note_input(layer: Any, inputs: tuple) -> None:
    note_features(inputs[0])


class TransformerModule(torch.nn.Module):
    """It holds the model's layers as its own, so that the weights keep their names."""

    def __init__(self, model: Any, last_layer: Any) -> None:
        super().__init__()
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        self.__dict__.update({name: vars(model)[name] for name in shared}, whole=model)
        last_layer.register_forward_pre_hook(_note_input)
        self.has_bfloat16_base = any(
            weight.dtype == torch.bfloat16 for weight in model.parameters()
        )

    def __call__(self, *inputs: Any, **named: Any) -> Tensor:
        """A base in bfloat16 meets trained weights in float32 also outside a run's steps."""
        if not self.has_bfloat16_base:
            return super().__call__(*inputs, **named)
        with xp.bfloat16():
            return super().__call__(*inputs, **named).float()

    def train(self, mode: bool = True) -> "TransformerModule":
        self.training = mode
        self.whole.train(mode)
        for layer in self.modules():
            # A frozen batch norm keeps its statistics too.
            is_frozen = getattr(layer, "fedopt_is_frozen", False)
            layer.training = layer.training and not is_frozen
        return self

    def freeze_statistics(self) -> None:
        for layer in self.modules():
            if getattr(layer, "track_running_stats", False):
                layer.fedopt_is_frozen = not any(w.requires_grad for w in layer.parameters())

    def forward(self, **x: Tensor) -> Tensor:
        return self.whole(**x).logits


class TextClassifier(TransformerModule):
    """Without a `skipper`, only rows of one length run together."""

    def __init__(self, model: Any, last_layer: Any, skipper: padding.Skipper | None) -> None:
        super().__init__(model, last_layer)
        self._mixes_lengths = skipper is not None
        has_cache = "use_cache" in inspect.signature(model.forward).parameters
        self._options = {"use_cache": False} if has_cache else {}
        dropout.use_in(model)
        if skipper is not None:
            skipper(model)

    def forward(self, **x: Tensor) -> Tensor:
        place = x["attention_mask"].device
        # The one wait for a GPU: all that depends on the masks is worked out on the host.
        names = [name for name in ("attention_mask", "is_scored") if name in x]
        masks = dict(zip(names, torch.stack([x[name] for name in names]).cpu(), strict=True))
        lengths, on_cpu = masks["attention_mask"].sum(1).tolist(), place.type == "cpu"
        order, outputs, features = [], [], []
        for rows in padding.groups(lengths, _TOKENS_IN_A_GROUP, place, self._mixes_lengths):
            chosen, width = _indices(rows, place), lengths[rows[0]]
            group = {name: values[chosen, :width] for name, values in x.items()}
            places = self.places_in({name: mask[rows, :width] for name, mask in masks.items()})
            group |= {name: _indices(some, place) for name, some in places.items()}
            # A GPU would spend on moving the tokens what it saved.
            real = self.real_in(group) if on_cpu else None
            with setting(padding.real, real), noting_features() as noted:
                outputs.append(self.outputs_of(group))
            if wants_features():
                features.append(self.features_of(group, noted[0]))
            order += rows
        return _regrouped(order, outputs, features)

    def real_in(self, group: dict[str, Tensor]) -> padding.Real | None:
        return padding.Real.of(group["attention_mask"])

    def places_in(self, masks: dict[str, Tensor]) -> dict[str, Tensor]:
        """Of tokens in the flattened group, to be added to it."""
        return {}

    def outputs_of(self, group: dict[str, Tensor]) -> Tensor:
        ids, mask = group["input_ids"], group["attention_mask"].long()
        return self.whole(input_ids=ids, attention_mask=mask, **self._options).logits

    def features_of(self, group: dict[str, Tensor], noted: Tensor) -> Tensor:
        """A decoder's head reads every token, but only the last one counts."""
        last = group["attention_mask"].sum(1) - 1
        return (
            noted if noted.ndim == 2 else noted[torch.arange(len(noted), device=last.device), last]
        )


def _keep_predicting_tokens(layer: Any, inputs: tuple) -> tuple | None:
    places = _predicting.get()
    return None if places is None else (inputs[0].flatten(0, 1).index_select(0, places)[None],)


def _summed_by_row(values: Tensor, group: dict[str, Tensor]) -> Tensor:
    """Of an entry for each predicting token. Unlike `index_add`, this repeats exactly on a GPU."""
    shape = group["input_ids"].shape
    spread = values.new_zeros(shape.numel(), values.shape[1])
    return spread.index_copy(0, group["predicting"], values).unflatten(0, shape).sum(1)


class TokenPredictor(TextClassifier):
    """Gives each row's summed loss over its scored tokens, and how many of them it got right.

    The logits are a vocabulary wide, so they are made only for those tokens, and not returned.
    Where no token is scored, it gives the logits of the token that would follow each row. With
    `new_tokens` among its inputs, it generates.
    """

    def __init__(self, model: Any, last_layer: Any, skipper: padding.Skipper | None) -> None:
        last_layer.register_forward_pre_hook(_keep_predicting_tokens)
        super().__init__(model, last_layer, skipper)
        self._is_packed, self._has_dropout = skipper is packing.use_in, dropout.occurs_in(model)

    def forward(self, **x: Tensor) -> Tensor:
        if "new_tokens" in x:
            return generation.greedy(self.whole, x, self._is_packed)
        return super().forward(**x)

    def real_in(self, group: dict[str, Tensor]) -> padding.Real | None:
        """No token after a row's last predicting one has any effect."""
        marks = torch.zeros_like(group["attention_mask"])
        marks.view(-1)[group["predicting"]] = True
        # Rows that shared their start would share its dropout too.
        shares = self._is_packed and not (self.training and self._has_dropout)
        is_needed = marks.flip(1).cumsum(1).flip(1) > 0
        is_needed[:, 0] = True
        return padding.Real.of(is_needed, group["input_ids"] if shares else None)

    def places_in(self, masks: dict[str, Tensor]) -> dict[str, Tensor]:
        if "is_scored" in masks:  # A row's first token never is.
            marks = masks["is_scored"].roll(-1, 1)
        else:
            mask = masks["attention_mask"]
            marks = mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))
        return {"predicting": marks.flatten().nonzero()[:, 0]}

    def outputs_of(self, group: dict[str, Tensor]) -> Tensor:
        with setting(_predicting, group["predicting"]):
            logits = super().outputs_of(group).squeeze(0).float()
        if "is_scored" not in group:
            return logits
        targets = group["input_ids"].flatten()[group["predicting"] + 1]
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        hits = logits.detach().max(1).indices == targets
        return _summed_by_row(torch.stack([losses, hits.float()], 1), group)

    def features_of(self, group: dict[str, Tensor], noted: Tensor) -> Tensor:
        return _summed_by_row(noted[0], group) / group["is_scored"].sum(1, keepdim=True)


class Translator(TransformerModule):
    """An encoder and a decoder. A row's scored tokens are the decoder's, and follow the others.

    It gives what a `TokenPredictor` does.
    """

    def __init__(self, model: Any, last_layer: Any, skipper: None) -> None:
        super().__init__(model, last_layer)
        dropout.use_in(model)

    def forward(self, **x: Tensor) -> Tensor:
        if "new_tokens" in x:
            return generation.greedy(self.whole, x, True)
        ids, is_given = x["input_ids"].long(), x["attention_mask"] & ~x["is_scored"]
        given, scored = torch.stack([is_given.sum(1), x["is_scored"].sum(1)]).cpu()
        places = _indices(given[:, None] + torch.arange(scored.max()), ids.device)
        is_real = _indices(torch.arange(scored.max()) < scored[:, None], ids.device)
        labels = ids.gather(1, places.clamp(max=ids.shape[1] - 1)).where(is_real, _IGNORED)
        order, outputs, features = [], [], []
        for rows in padding.groups((given + scored).tolist(), _TOKENS_IN_A_GROUP, ids.device, True):
            chosen, width = _indices(rows, ids.device), int(given[rows].max())
            wanted = labels[chosen, : int(scored[rows].max())].contiguous()
            with noting_features() as noted:
                logits = self.whole(
                    input_ids=ids[chosen, :width],
                    attention_mask=is_given[chosen, :width].long(),
                    labels=wanted,
                    use_cache=False,
                ).logits.float()
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), wanted.flatten(), reduction="none"
            )
            hits = logits.detach().argmax(2) == wanted
            outputs.append(torch.stack([losses.view_as(wanted).sum(1), hits.sum(1).float()], 1))
            shares = (wanted != _IGNORED)[:, :, None] / (wanted != _IGNORED).sum(1)[:, None, None]
            features += [(noted[0] * shares).sum(1)] if wants_features() else []
            order += rows
        return _regrouped(order, outputs, features)


def last_layer_of(model: Any, head: Collection[str]) -> Any:
    if not head:
        return model.get_output_embeddings()
    layers = [layer for name in head for layer in model.get_submodule(name).modules()]
    classes = model.config.num_labels
    return [layers[-1], *(x for x in layers if getattr(x, "out_features", 0) == classes)][-1]
