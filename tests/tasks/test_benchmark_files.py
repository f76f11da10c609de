"""The benchmark tasks on files in TFF's formats, and on the wrong files."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import fedopt
from fedopt.experiment.build.assembly import load_data
from fedopt.flags.config import Config
from tests.support import FIXTURES, real_data

POSTS = {"tokens": [b"b a z", b"a"], "title": [b"c", b""], "tags": [b"x|y", b"z"]}
IMAGES = np.arange(2 * 3072).reshape(2, 32, 32, 3).astype(np.uint8)
TAGGING = {"stackoverflow_tag_word_vocab_size": 2, "stackoverflow_tag_tag_vocab_size": 2}


def write(features, splits=("train", "test")):
    Path("data").mkdir(exist_ok=True)
    for split in splits:
        with h5py.File(f"data/some_{split}.h5", "w") as file:
            for name, values in features.items():
                file[f"examples/user/{name}"] = np.array(values)
    Path("data/stackoverflow.word_count").write_text("a 9\r\nb\t5\n\nc 7\n")
    Path("data/stackoverflow.tag_count").write_text(json.dumps({"z": 1, "y": 4, "w": 1, "x": 1}))


def loaded(task, data_path="data", **flags):
    config = Config.from_flags({"task": task, "data_path": data_path, **flags})
    data = load_data(config)
    return data, config.task.preprocessor(data)


def test_words_keep_the_files_order_and_held_out_users_validate():
    write(POSTS, ("train", "test", "held_out"))
    data, preprocess = loaded(
        "stackoverflow_word", stackoverflow_word_vocab_size=3, stackoverflow_word_sequence_length=3
    )
    assert preprocess(data.validation[0], None)[1].tolist() == [[2, 1, 4], [1, 6, 0]]


def test_tags_go_by_count_then_by_the_files_order():
    write(POSTS)
    data, preprocess = loaded("stackoverflow_tag", **TAGGING)
    x, y = preprocess(data.train[0], None)
    assert (x.tolist(), y.tolist()) == ([[0.5, 0.5], [1, 0]], [[1, 0], [0, 1]])


def test_the_vocabulary_outlasts_a_partition_and_is_part_of_the_fingerprint():
    write({name: values * 4 for name, values in POSTS.items()})
    flags = TAGGING | {"partition": "iid", "num_clients": 2, "validation_fraction": 0.25}
    data, preprocess = loaded("stackoverflow_tag", **flags)
    assert preprocess(data.validation[1], None)[0].sum() == 1
    Path("data/stackoverflow.word_count").write_text("b 9\na 5\n")
    assert loaded("stackoverflow_tag", **flags)[0].fingerprint != data.fingerprint


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("word_count", "a 9\n", "word_vocab_size is 2, but .*word_count has only 1 words"),
        ("word_count", "a 9\nb\n", "word_count, line 2, must be a word and its count"),
        ("tag_count", '{"a": 1', "tag_count must be a JSON object"),
        ("tag_count", '["a", "b"]', "tag_count must be a JSON object"),
        ("tag_count", '{"a": "many"}', "tag_count must be a JSON object"),
    ],
)
def test_a_bad_vocabulary_is_named(file, text, message):
    write(POSTS)
    Path(f"data/stackoverflow.{file}").write_text(text)
    with pytest.raises(fedopt.InputError, match=message):
        loaded("stackoverflow_tag", **TAGGING)


def test_cifar_takes_the_fine_label():
    write({"image": IMAGES, "label": [99, 3], "coarse_label": [1, 2]})
    data, preprocess = loaded("cifar100_image")
    x, y = preprocess(data.test[0], None)
    assert (x.shape, y.tolist()) == ((2, 24, 24, 3), [99, 3])


def test_emnist_from_a_database_that_tff_wrote():
    data, preprocess = loaded("emnist_character", FIXTURES / "tiny_tff.sqlite")
    x, y = preprocess(data.test[1], None)
    assert y.tolist() == [40, 47]
    assert np.argwhere(x[1] < 1).tolist() == [[4, 2, 0], [27, 0, 0]]


def test_only_digits_drops_letters_and_their_writers():
    write({"pixels": np.ones((3, 28, 28)), "label": [12, 3, 9]})
    with h5py.File("data/some_train.h5", "a") as file:
        file["examples/poet/pixels"], file["examples/poet/label"] = np.ones((1, 28, 28)), [40]
    digits, _ = loaded("emnist_autoencoder", emnist_autoencoder_only_digits=True)
    assert list(digits.train.ids) == ["user"]
    assert (digits.train.size(0), digits.train[0]["y"].tolist()) == (2, [3, 9])


def test_real_shakespeare_loses_no_character():
    data, preprocess = loaded("shakespeare_character", real_data("tff_shakespeare"))
    for records in (data.test[index] for index in range(0, len(data.test), 50)):
        x, y = preprocess(records, None)
        tokens = np.count_nonzero(x) + np.count_nonzero(y[:, -1])
        assert tokens == sum(len(snippet) + 2 for snippet in records["snippets"])


@pytest.mark.parametrize(
    ("task", "features", "message"),
    [
        ("cifar100_image", POSTS, "is not CIFAR-100: it needs 3072 pixels"),
        ("cifar100_image", {"image": IMAGES.transpose(0, 3, 1, 2), "label": [0, 1]}, "3, 32, 32"),
        ("cifar100_image", {"image": IMAGES, "label": [0, 100]}, "from 0 to 99"),
        ("emnist_character", {"image": IMAGES, "label": [0, 1]}, "is not EMNIST"),
        ("emnist_autoencoder", {"pixels": np.full((1, 784), 255), "label": [0]}, "from 0 to 1"),
        ("shakespeare_character", POSTS, "no text named `snippets`"),
        ("stackoverflow_tag", {"tokens": [b"a"], "title": [7]}, "no text named `title`"),
    ],
)
def test_the_wrong_data_is_refused_before_anything_is_written(cli, task, features, message):
    write(features)
    sizes = [f"--{flag}={size}" for flag, size in TAGGING.items() if flag.startswith(task)]
    finished = cli("run", f"--task={task}", "--data_path=data", *sizes)
    assert finished.status == 2
    assert message in " ".join(finished.err.split())
    assert not Path("runs").exists()
