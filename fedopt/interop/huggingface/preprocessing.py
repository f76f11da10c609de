"""A pretrained model's own tokenizer, or its own treatment of images."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import tokenizers
import transformers

from fedopt.data import fingerprint
from fedopt.data.io.hub import Snapshot
from fedopt.data.text import chats
from fedopt.data.text.tokens import Message, RowError
from fedopt.interop.huggingface.opening import config_of, first_line, opened

if TYPE_CHECKING:
    from PIL.Image import Image


_ANSWER = "the answer"


class PretrainedTokenizer:
    """See `fedopt.data.text.tokens.Tokenizer`."""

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
        self._lock = threading.Lock()
        self._end_of_turn: int | None = None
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

    def _ids(self, texts: Sequence[str], side: str = "text", **options: object) -> list[list[int]]:
        # The tokenizer holds its options as state, which threads would share.
        with self._lock:
            return self._own(**{side: list(texts)}, verbose=False, **options)["input_ids"]

    def plain(self, texts: Sequence[str]) -> list[list[int]]:
        return self._ids(texts, add_special_tokens=False)

    def usual(self, texts: Sequence[str]) -> list[list[int]]:
        return self._ids(texts)

    def framed(
        self, texts: Sequence[str], most: int, is_target: bool = False
    ) -> tuple[list[list[int]], list[bool]]:
        side = "text_target" if is_target else "text"
        rows = self._ids(texts, side)
        is_cut = [len(row) > most for row in rows]
        if long := np.flatnonzero(is_cut).tolist():
            shorter = self._ids([texts[i] for i in long], side, truncation=True, max_length=most)
            for place, row in zip(long, shorter, strict=True):
                rows[place] = row
        return [row or [self.padding] for row in rows], is_cut

    def chat(self, messages: Sequence[Message], invites_answer: bool = False) -> str:
        """Transformers fills the template in Jinja's sandbox."""
        try:
            return self._own.apply_chat_template(
                list(messages), tokenize=False, add_generation_prompt=invites_answer
            )
        except jinja2.TemplateError as error:
            raise RowError(
                f"is refused by the model's chat template: {first_line(error)}"
            ) from None

    def end_of_turn(self) -> int:
        if self._end_of_turn is None:
            self._end_of_turn = self._found_end_of_turn()
        return self._end_of_turn

    def _found_end_of_turn(self) -> int:
        advice = "Name a model that was tuned for chats, or set --text_objective=language_model."
        if not self._own.chat_template:
            raise self._snapshot.error(f"which has no chat template. {advice}")
        try:
            _, found, after = self.chat(chats.exchange("a", _ANSWER)).partition(_ANSWER)
        except RowError as error:
            raise self._snapshot.error(f"where even the simplest chat {error}") from None
        special = {*self._own.all_special_ids, *self._own.added_tokens_decoder}
        for token in self.plain([after])[0] if found else ():
            if token in special and self.text_of([token], with_special=True).strip():
                return token
        raise self._snapshot.error(f"whose chat template ends no answer with a token. {advice}")

    def text_of(self, ids: Sequence[int], with_special: bool = False) -> str:
        with self._lock:
            return self._own.decode(list(ids), skip_special_tokens=not with_special)

    def save(self, folder: Path, adds_bos: bool = False) -> None:
        """With the padding that the model was trained with."""
        own = opened(transformers.AutoTokenizer, self._snapshot, "tokenizer", padding_side="right")
        own.pad_token = own.convert_ids_to_tokens(self.padding)
        if adds_bos and self.usual(["a"]) != [[self.marks()[0], *self.plain(["a"])[0]]]:
            own = _adding(own, self.marks()[0])
        own.save_pretrained(folder)


def _adding(own: Any, first: int) -> Any:
    """Of the general class, as a model's own may set up its special tokens anew when it loads."""
    core, name = own.backend_tokenizer, own.convert_ids_to_tokens(first)
    core.post_processor = tokenizers.processors.TemplateProcessing(
        [name, "$A"], special_tokens=[(name, first)]
    )
    kept = {key: getattr(own, key) for key in ("chat_template", "model_max_length")}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, **own.special_tokens_map, **kept
    )


class ImageProcessor:
    def __init__(self, snapshot: Snapshot) -> None:
        self._own = opened(transformers.AutoImageProcessor, snapshot, "image processor")
        self._mode = "L" if getattr(config_of(snapshot), "num_channels", 3) == 1 else "RGB"

    def __call__(self, images: Sequence["Image"]) -> dict[str, np.ndarray]:
        converted = [image.convert(self._mode) for image in images]
        made = self._own(converted, return_tensors="pt")
        return {name: values.numpy() for name, values in made.items()}

    def save(self, folder: Path, adds_bos: bool = False) -> None:
        self._own.save_pretrained(folder)
