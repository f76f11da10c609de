from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedopt.data.clients import FederatedData, InMemoryClients, Records
from fedopt.data.io.sources import open_dataset
from fedopt.data.settings import DataSettings
from fedopt.models.language import CharacterLSTM
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Task, registry
from fedopt.tasks.conversion import as_bytes, require_texts
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.language import NextTokenPredictor, Vocabulary

# The benchmark's bytes, in the order of their ids from 1.
_ALPHABET = (
    b"dhlptx@DHLPTX $(,048cgkoswCGKOSW[_#'/37;?bfjnrvzBFJNRVZ\"&*.26:\naeimquyAEIMQUY]!%)-159\r"
)
_UNKNOWN, _BEGIN, _END, _VOCABULARY = 87, 88, 89, 90
_IDS = bytes(_ALPHABET.find(byte) + 1 or _UNKNOWN for byte in range(256))


@registry.register("shakespeare_character")
class ShakespeareCharacter(Task):
    """Predict the next character of a play, with one client for each role; two LSTMs."""

    sequence_length: int = setting(80, "Characters in one row.", at_least=1, at_most=100_000)

    defaults: ClassVar[Mapping[str, Any]] = {"client_batching": "across_epochs"}
    shuffle_buffer: ClassVar[int | None] = 50
    eval_batch_size: ClassVar[int] = 32

    @property
    def label(self) -> None:
        return None

    def load(self, source: DataSettings) -> FederatedData:
        data = open_dataset("shakespeare", source.path)
        origin = source.data_path or "The cached data"
        require_texts(data, ("snippets",), f"{origin} is not TFF's Shakespeare")
        return data

    def synthetic(self) -> FederatedData:
        lines = {
            "HAMLET": [b"To be, or not to be, that is the question.", b"The rest is silence."],
            "JULIET": [b"What's in a name?", b"Parting is such sweet sorrow.", b"Ay me!"],
        }
        clients = InMemoryClients({role: {"snippets": np.array(lines[role])} for role in lines})
        return FederatedData(clients, clients)

    def examples(self, records: Records, rng: np.random.Generator | None) -> Examples:
        width = self.sequence_length + 1
        tokens = bytearray()
        for text in as_bytes(records["snippets"]):
            tokens += bytes([_BEGIN]) + text.translate(_IDS) + bytes([_END])
            tokens += bytes(-len(tokens) % width)
        chunks = np.frombuffer(tokens, np.uint8).reshape(-1, width).astype(np.int32)
        return chunks[:, :-1], chunks[:, 1:]

    def model(self, data: FederatedData) -> CharacterLSTM:
        return CharacterLSTM(_VOCABULARY)

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        names = ["<padding>", *_ALPHABET.decode(), "<unknown>", "<begin>", "<end>"]
        vocabulary = Vocabulary(
            names, lambda text: [_BEGIN, *text.translate(_IDS)], self.sequence_length
        )
        return NextTokenPredictor(kept, "snippets", self.synthetic(), vocabulary)
