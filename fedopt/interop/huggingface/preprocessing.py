"""A pretrained model's own tokenizer, or its own treatment of images."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import transformers

from fedopt.data import fingerprint
from fedopt.data.io.hub import Snapshot
from fedopt.interop.huggingface.opening import config_of, opened

if TYPE_CHECKING:
    from PIL.Image import Image


class PretrainedTokenizer:
    """See `fedopt.data.text.tokens.PretrainedTokenizer`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, config = snapshot, config_of(snapshot).get_text_config()
        self._own = own = opened(transformers.AutoTokenizer, snapshot, "tokenizer")
        # Where the files are missing, Transformers makes up one that knows no word.
        if len(own) <= len(own.all_special_tokens) + 1:
            raise snapshot.error("which has no tokenizer. Save the model's own beside it.")
        if len(own) > getattr(config, "vocab_size", len(own)):
            raise snapshot.error(
                f"whose tokenizer has {len(own):,} tokens, but its model {config.vocab_size:,}."
            )
        own.truncation_side = "right"
        files = fingerprint.of_files(snapshot.small_files())
        self.fingerprint = fingerprint.of_value([files, transformers.__version__])
        positions = getattr(config, "max_position_embeddings", None) or -1
        self.most_tokens = int(min(n for n in (own.model_max_length, positions) if n > 0))
        fillers = (own.pad_token_id, own.eos_token_id, own.unk_token_id, 0)
        self.padding: int = next(token for token in fillers if token is not None)

    def marks(self) -> tuple[int, int]:
        first, last = self._own.bos_token_id, self._own.eos_token_id
        if last is None:
            raise self._snapshot.error("whose tokenizer has no token that ends a text.")
        return last if first is None else first, last

    def _ids(self, texts: Sequence[str], **options: object) -> list[list[int]]:
        return self._own(list(texts), verbose=False, **options)["input_ids"]

    def plain(self, texts: Sequence[str]) -> list[list[int]]:
        return self._ids(texts, add_special_tokens=False)

    def framed(self, texts: Sequence[str], most: int) -> tuple[list[list[int]], list[bool]]:
        rows = self._ids(texts)
        is_cut = [len(row) > most for row in rows]
        if long := np.flatnonzero(is_cut).tolist():
            shorter = self._ids([texts[i] for i in long], truncation=True, max_length=most)
            for place, row in zip(long, shorter, strict=True):
                rows[place] = row
        return [row or [self.padding] for row in rows], is_cut

    def text_of(self, token: int) -> str:
        return self._own.decode([token])

    def save(self, folder: Path) -> None:
        """With the padding that the model was trained with."""
        own = opened(transformers.AutoTokenizer, self._snapshot, "tokenizer", padding_side="right")
        own.pad_token = own.convert_ids_to_tokens(self.padding)
        own.save_pretrained(folder)


class ImageProcessor:
    def __init__(self, snapshot: Snapshot) -> None:
        self._own = opened(transformers.AutoImageProcessor, snapshot, "image processor")
        self._mode = "L" if getattr(config_of(snapshot), "num_channels", 3) == 1 else "RGB"

    def __call__(self, images: Sequence["Image"]) -> dict[str, np.ndarray]:
        converted = [image.convert(self._mode) for image in images]
        made = self._own(converted, return_tensors="pt")
        return {name: values.numpy() for name, values in made.items()}

    def save(self, folder: Path) -> None:
        self._own.save_pretrained(folder)
