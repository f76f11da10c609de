"""Runs a transformer's blocks on the real tokens of a group, laid end to end as one row.

Only attention has to know where a text ends. Transformers lets us supply that function, so the
padding is put back there, and after the last block.
"""

from typing import Any

import transformers
from transformers.modeling_layers import GradientCheckpointingLayer

from fedopt.backend import Tensor
from fedopt.interop.huggingface import dropout as keyed_dropout
from fedopt.interop.huggingface import padding
from fedopt.interop.huggingface.opening import quietly
from fedopt.xp.torch import torch

_USUAL, _OURS = "sdpa", "fedopt_packed"


def _with_keyed_dropout(
    query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None, rate: float, scale: float
) -> Tensor:
    scores = query @ key.mT * scale
    if allowed is not None:
        scores = scores.masked_fill(~allowed, torch.finfo(scores.dtype).min)
    return (keyed_dropout.dropped(scores.softmax(-1), rate) @ value).transpose(1, 2)


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """From the axes row, head, token and feature, to row, token, head and feature."""
    rate, scale, is_causal = map(options.get, ("dropout", "scaling", "is_causal"))
    is_plain = key.shape == query.shape and options.get("position_bias") is None
    if not (rate and query.is_cpu and is_plain and (mask is None or mask.dtype == torch.bool)):
        usual = transformers.AttentionInterface()[_USUAL]
        return usual(layer, query, key, value, mask, **options)[0]
    if mask is None and (getattr(layer, "is_causal", True) if is_causal is None else is_causal):
        mask = torch.ones(key.shape[2], key.shape[2], dtype=torch.bool).tril()
    return _with_keyed_dropout(query, key, value, mask, rate, scale or key.shape[3] ** -0.5)


def _attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    if (real := padding.real.get()) is None:
        return _attend(layer, query, key, value, attention_mask, **options), None
    parts = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    query, key, value = (real.padded(part).transpose(1, 2) for part in parts)
    return real.packed(_attend(layer, query, key, value, attention_mask, **options))[None], None


transformers.AttentionInterface.register(_OURS, _attention)
transformers.AttentionMaskInterface.register(_OURS, transformers.AttentionMaskInterface()[_USUAL])


def _pack_first(block: Any, inputs: tuple) -> tuple | None:
    real = padding.real.get()
    return None if real is None else (real.packed(inputs[0])[None], *inputs[1:])


def _pack_rotations(block: Any, inputs: tuple, named: dict[str, Any]) -> tuple | None:
    real, rotations = padding.real.get(), named.get("position_embeddings")
    if real is None or rotations is None:
        return None
    packed = tuple(real.packed(part.expand(*real.shape, -1))[None] for part in rotations)
    return inputs, named | {"position_embeddings": packed}


def _pad_last(block: Any, inputs: tuple, outputs: Any) -> Any:
    if (real := padding.real.get()) is None:
        return None
    if isinstance(outputs, tuple):
        return (real.padded(outputs[0].squeeze(0)), *outputs[1:])
    return real.padded(outputs.squeeze(0))


def _blocks(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]


def may_suit(model: Any) -> bool:
    """Whether it does is for `probing` to say."""
    has_usual = model.config._attn_implementation == _USUAL
    return has_usual and model.is_backend_compatible() and bool(_blocks(model))


def use_in(model: Any) -> None:
    blocks = _blocks(model)
    with quietly():
        model.set_attn_implementation(_OURS)
    blocks[0].register_forward_pre_hook(_pack_first)
    for block in blocks:
        block.register_forward_pre_hook(_pack_rotations, with_kwargs=True)
    blocks[-1].register_forward_hook(_pad_last)
