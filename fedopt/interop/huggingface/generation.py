"""Greedy generation for a batch of prompts, by Transformers' own `generate`."""

from typing import Any

from fedopt.backend import Tensor
from fedopt.interop.huggingface import padding
from fedopt.xp.torch import torch

# Their keys and values are kept for every layer.
_TOKENS_IN_A_GROUP = {"cpu": 4096, "cuda": 16_384}


def greedy(model: Any, x: dict[str, Tensor], mixes_lengths: bool) -> Tensor:
    """Each row's new tokens, before the one that ends it, and then -1."""
    ids, mask = x["input_ids"].long(), x["attention_mask"].long()
    most, lengths = int(x["new_tokens"][0]), mask.sum(1).tolist()
    written = ids.new_full((len(ids), most), -1)
    ends = torch.tensor(model.generation_config.eos_token_id, device=ids.device)
    final_lengths = [length + most for length in lengths]
    for rows in padding.groups(final_lengths, _TOKENS_IN_A_GROUP, ids.device, mixes_lengths):
        width, skipped = lengths[rows[0]], 1  # A decoder's own first token.
        chosen = torch.tensor(rows, device=ids.device)
        given = [part[chosen, :width] for part in (ids, mask)]
        if not model.config.is_encoder_decoder:  # It goes on from the right, so pad on the left.
            places = (
                torch.arange(width, device=ids.device) + given[1].sum(1, keepdim=True)
            ) % width
            given, skipped = [part.gather(1, places) for part in given], width
        made = model.generate(given[0], attention_mask=given[1], max_new_tokens=most)[:, skipped:]
        written[chosen, : made.shape[1]] = made.where(torch.isin(made, ends).cumsum(1) == 0, -1)
    return written
