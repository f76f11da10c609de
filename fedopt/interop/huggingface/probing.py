"""Tries a text model on a few made-up rows, for what its name does not tell."""

from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.engines.torch.draws import seeded_draws
from fedopt.engines.torch.runtime import one_thread
from fedopt.errors import FlagError
from fedopt.interop.huggingface import packing, padding
from fedopt.interop.huggingface.loading import Base
from fedopt.interop.huggingface.opening import first_line, quietly
from fedopt.interop.huggingface.preprocessing import PretrainedTokenizer
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch

_TEXTS = ("one", "one two", "one two three four")


def _logits(base: Base, model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    try:
        with torch.no_grad(), one_thread(), quietly():
            return model(input_ids=ids, attention_mask=mask.long()).logits
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise base.snapshot.error(f"which fails on a plain text: {first_line(error)}") from error


def _agree(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return bool((first - second).abs().max() <= tolerance * second.abs().max())


def _rows(base: Base) -> tuple[Tensor, Tensor]:
    """As many rows as tokens, which shows up a model that has those two axes the other way."""
    assert isinstance(base.preprocessor, PretrainedTokenizer)
    rows, _ = base.preprocessor.framed(_TEXTS, min(base.preprocessor.most_tokens, 8))
    width = max(map(len, rows))
    rows = [rows[number % len(rows)] for number in range(width)]
    ids = [row + [base.preprocessor.padding] * (width - len(row)) for row in rows]
    return torch.tensor(ids), torch.tensor(np.arange(width) < [[len(row)] for row in rows])


def skipper_for(base: Base) -> padding.Skipper | None:
    """The quickest with which padded rows give what each gives alone, if there is one."""
    ids, mask = _rows(base)
    plain, lengths = _seeded_copy(base), mask.sum(1).tolist()[: len(_TEXTS)]
    alone = [
        _logits(base, plain, ids[None, row, :length], mask[None, row, :length])[0]
        for row, length in enumerate(lengths)
    ]
    # Between batches of other shapes, rounding comes to over 1e-4 in a model as deep as SmolLM2.
    rounding = 3e-2 if alone[0].dtype == torch.bfloat16 else 1e-3
    skippers = [packing.use_in] if packing.may_suit(plain) else []
    for skipper in (*skippers, padding.skip_in):
        skipper(model := _seeded_copy(base))
        shares = skipper is packing.use_in and base.objective != "texts"
        try:
            with setting(padding.real, padding.Real.of(mask, ids if shares else None)):
                together = _logits(base, model, ids, mask)
        except FlagError:
            continue
        # A language model's logits have an axis of tokens, which is cut to the row's.
        if all(_agree(together[row, : len(own)], own, rounding) for row, own in enumerate(alone)):
            return skipper
    return None


def _seeded_copy(base: Base) -> Any:
    with seeded_draws(0):
        return base.copy().eval()


def check_causal(base: Base) -> None:
    """Transformers also lends an encoder a language model's head. Its loss would be a fiction."""
    ids = torch.tensor([[1, 2, 3], [1, 2, 4]])
    first, second = _logits(base, base.module, ids, torch.ones_like(ids))[:, :-1]
    if not _agree(first.float(), second.float(), 1e-4):
        raise base.snapshot.error(
            "which sees the tokens that it would have to predict. A language model must be a "
            "decoder, such as distilbert/distilgpt2."
        )
