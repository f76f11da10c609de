"""Stack Overflow's questions and answers, one client for each user."""

import functools
import hashlib
import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedopt import xp
from fedopt.data.clients import FederatedData, InMemoryClients, Records
from fedopt.data.io.sources import companion_file, open_dataset
from fedopt.data.settings import DataSettings
from fedopt.errors import FlagError, InputError
from fedopt.models.tagger import Tagger
from fedopt.models.word_lstm import WordLSTM
from fedopt.settings import setting
from fedopt.tasks.base import Examples, Preprocessor, Task, registry
from fedopt.tasks.conversion import as_bytes, require_texts
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.language import NextTokenPredictor, TagPredictor, Vocabulary

_MOST_WORDS = 1_000_000
_FEATURES = ("tokens", "title", "tags")
_MADE_UP_POSTS = {
    "ada": [
        (b"how do i sort a list ?", b"sort a list", b"python|list"),
        (b"use the sorted function .", b"sort a list", b"python|sorting"),
        (b"how do i join two tables ?", b"join tables", b"sql|join"),
    ],
    "bob": [
        (b"use an inner join .", b"join tables", b"sql"),
        (b"how do i undo a commit ?", b"undo a commit", b"git"),
    ],
}
_MADE_UP_WORDS = b"a how do i ? . use sort list join tables undo commit the".split()
_MADE_UP_TAGS = b"python sql git list join sorting".split()


@dataclass(frozen=True)
class Posts(FederatedData):
    """The raw posts, and the commonest words and tags."""

    words: Sequence[bytes] = ()
    tags: Sequence[bytes] = ()


def _numbered(names: Sequence[bytes], first: int) -> dict[bytes, int]:
    return {name: number for number, name in enumerate(names, first)}


def _shown(names: Sequence[bytes], size: int) -> list[str]:
    """Made-up data has fewer names than the model has outputs."""
    known = [name.decode(errors="replace") for name in names[:size]]
    return known + [f"<unused {number}>" for number in range(len(known), size)]


def _read_words(path: Path, most: int) -> list[bytes]:
    """From lines of a word and its count, in the file's order."""
    words: dict[bytes, None] = {}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not (fields := line.removeprefix(b"\xef\xbb\xbf").split()):
                continue
            if len(fields) != 2 or not fields[1].isdigit():
                raise InputError(f"{path}, line {number}, must be a word and its count.")
            words[fields[0]] = None
            if len(words) == most:
                break
    return list(words)


def _read_tags(path: Path, most: int) -> list[bytes]:
    """From a JSON object of counts. Ties keep the file's order."""
    try:
        counts = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} must be a JSON object of tags and counts: {error}.") from error
    if not isinstance(counts, dict) or not all(isinstance(n, int) for n in counts.values()):
        raise InputError(f"{path} must be a JSON object of tags and their whole counts.")
    ranked = sorted(counts, key=lambda tag: -counts[tag])
    return [tag.encode() for tag in ranked[:most]]


def _read(kind: str, wanted: int, flag: str, path: Path | None) -> list[bytes]:
    """The commonest words or tags."""
    file = companion_file(f"stackoverflow.{kind}_count", path)
    names = (_read_words if kind == "word" else _read_tags)(file, wanted)
    if len(names) < wanted:
        raise FlagError(flag, f"is {wanted}, but {file} has only {len(names)} {kind}s. Lower it.")
    return names


@dataclass(frozen=True)
class StackOverflow(Task):
    defaults: ClassVar[Mapping[str, Any]] = {"client_batching": "across_epochs"}
    shuffle_buffer: ClassVar[int | None] = 1000
    _features: ClassVar[tuple[str, ...]] = _FEATURES

    @property
    def label(self) -> None:
        return None

    @abstractmethod
    def _vocabularies(self, path: Path | None) -> tuple[list[bytes], list[bytes]]:
        """The words and the tags that the task knows."""

    def load(self, source: DataSettings) -> Posts:
        # The small files come first, so that a mistake shows before a long download.
        words, tags = self._vocabularies(source.path)
        data = open_dataset("stackoverflow", source.path)
        origin = source.data_path or "The cached data"
        require_texts(data, self._features, f"{origin} is not TFF's Stack Overflow")
        digest = hashlib.sha256(repr((data.fingerprint, words, tags)).encode()).hexdigest()
        return Posts(**vars(replace(data, fingerprint=digest)), words=words, tags=tags)

    def synthetic(self) -> Posts:
        """Two users. The model keeps its full size, though they use few of its words."""
        clients = InMemoryClients(
            {
                user: dict(zip(_FEATURES, np.array(posts).T, strict=True))
                for user, posts in _MADE_UP_POSTS.items()
            }
        )
        return Posts(clients, clients, words=_MADE_UP_WORDS, tags=_MADE_UP_TAGS)

    def kept(self, data: FederatedData) -> dict[str, Any]:
        # Latin-1 gives any bytes back as they were.
        lists = {kind: getattr(data, kind, ()) for kind in ("words", "tags")}
        texts = {kind: [name.decode("latin-1") for name in lists[kind]] for kind in lists}
        return super().kept(data) | texts

    def _stand_in(self, kept: Mapping[str, Any]) -> Posts:
        words, tags = ([name.encode("latin-1") for name in kept[k]] for k in ("words", "tags"))
        return replace(self.synthetic(), words=words, tags=tags)


@registry.register("stackoverflow_word")
class StackOverflowWord(StackOverflow):
    """Predict the next word of a Stack Overflow post, with one client for each user; an LSTM."""

    sequence_length: int = setting(20, "Words in one row.", at_least=1, at_most=100_000)
    vocab_size: int = setting(10_000, "Words that are known.", at_least=1, at_most=_MOST_WORDS)
    num_out_of_vocab_buckets: int = setting(
        1, "Ids that the other words are hashed to.", at_least=1, at_most=10_000
    )

    # Plain accuracy rewards predicting "unknown word" and "end of sentence".
    headline_metric: ClassVar[str | None] = "accuracy_without_out_of_vocab_or_end_of_sentence"
    _features: ClassVar[tuple[str, ...]] = ("tokens",)

    def _vocabularies(self, path: Path | None) -> tuple[list[bytes], list[bytes]]:
        return _read("word", self.vocab_size, "stackoverflow_word_vocab_size", path), []

    def model(self, data: FederatedData) -> WordLSTM:
        return WordLSTM(self.vocab_size, self.num_out_of_vocab_buckets)

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        assert isinstance(data, Posts)
        ids = _numbered(data.words[: self.vocab_size], 1)
        return functools.partial(self._sentences, self.model(data), ids)

    def _sentences(
        self, model: WordLSTM, ids: Mapping[bytes, int], records: Records, rng: object
    ) -> Examples:
        length = self.sequence_length
        sentences = [text.split(b" ", length)[:length] for text in as_bytes(records["tokens"])]
        tokens = _tokens(model, ids, [word for sentence in sentences for word in sentence])
        lengths = np.array([len(sentence) for sentence in sentences], np.int32)[:, None]
        rows = np.zeros((len(sentences), length + 1), np.int32)
        rows[:, 0] = model.begin
        rows[:, 1:][np.arange(length) < lengths] = tokens
        rows[:, 1:][np.arange(length) == lengths] = model.end
        return rows[:, :-1], rows[:, 1:]

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        data = self._stand_in(kept)
        model, ids = self.model(data), _numbered(data.words[: self.vocab_size], 1)
        unknown = ["<unknown>"] * model.buckets
        names = ["<padding>", *_shown(data.words, self.vocab_size), *unknown, "<begin>", "<end>"]

        def ids_of(text: bytes) -> list[int]:
            return [model.begin, *_tokens(model, ids, text.split())]

        vocabulary = Vocabulary(names, ids_of, self.sequence_length)
        return NextTokenPredictor(kept, "tokens", data, vocabulary)


def _tokens(model: WordLSTM, ids: Mapping[bytes, int], words: Sequence[bytes]) -> np.ndarray:
    unknown = model.words + 1
    tokens = np.array([ids.get(word, unknown) for word in words], np.int32)
    if model.buckets > 1 and len(strange := np.flatnonzero(tokens == unknown)):
        tokens[strange] += xp.nn.hash_buckets([words[i] for i in strange.tolist()], model.buckets)
    return tokens


@registry.register("stackoverflow_tag")
class StackOverflowTag(StackOverflow):
    """Predict the tags of a Stack Overflow post from its bag of words; logistic regression."""

    word_vocab_size: int = setting(10_000, "Words that count.", at_least=1, at_most=_MOST_WORDS)
    tag_vocab_size: int = setting(500, "Tags that are predicted.", at_least=1, at_most=100_000)

    eval_batch_size: ClassVar[int] = 100

    def _vocabularies(self, path: Path | None) -> tuple[list[bytes], list[bytes]]:
        return (
            _read("word", self.word_vocab_size, "stackoverflow_tag_word_vocab_size", path),
            _read("tag", self.tag_vocab_size, "stackoverflow_tag_tag_vocab_size", path),
        )

    def model(self, data: FederatedData) -> Tagger:
        return Tagger(self.word_vocab_size, self.tag_vocab_size)

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        assert isinstance(data, Posts)
        words, tags = data.words[: self.word_vocab_size], data.tags[: self.tag_vocab_size]
        return functools.partial(self._bags, _numbered(words, 0), _numbered(tags, 0))

    def _bags(
        self, words: Mapping[bytes, int], tags: Mapping[bytes, int], records: Records, rng: object
    ) -> Examples:
        bodies, titles, taggings = (as_bytes(records[feature]) for feature in _FEATURES)
        posts = [body.split() + title.split() for body, title in zip(bodies, titles, strict=True)]
        x = np.zeros((len(posts), self.word_vocab_size), np.float32)
        rows, columns = _known(posts, words)
        cells, counts = np.unique(rows * self.word_vocab_size + columns, return_counts=True)
        x.put(cells, counts / np.bincount(rows)[cells // self.word_vocab_size])
        y = np.zeros((len(posts), self.tag_vocab_size), np.float32)
        y[_known([tagging.split(b"|") for tagging in taggings], tags)] = 1
        return x, y

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        data = self._stand_in(kept)
        return TagPredictor(kept, data, _shown(data.tags, self.tag_vocab_size))


def _known(lists: list[list[bytes]], ids: Mapping[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each name that has an id: which list it is in, and that id."""
    found = np.array([ids.get(name, -1) for names in lists for name in names], np.int64)
    rows = np.repeat(np.arange(len(lists)), np.array([len(names) for names in lists], np.int64))
    return rows[found >= 0], found[found >= 0]
