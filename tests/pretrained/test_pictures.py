"""A pretrained model on images."""

from pathlib import Path

import numpy as np
import pytest

import fedopt
from tests.support import assert_same_run

pytest.importorskip("peft")

from tests.pretrained import models

FLAGS = {"task": "classification", "partition": "iid", "num_clients": 2, "client_batch_size": 4}


@pytest.mark.parametrize(("name", "adapter"), [("vit", "head"), ("vit", "lora")])
def test_it_learns_from_a_folder(tiny, name, adapter):
    models.save_images(Path("images"))
    result = fedopt.run(
        **FLAGS, data_path="images", pretrained=tiny(name), adapter=adapter, total_rounds=4
    )
    assert result.metrics["eval/accuracy"][0] < result.metrics["test/accuracy"].iloc[-1] == 1


@pytest.mark.parametrize(("adapter", "moves"), [("head", False), ("full", True)])
def test_batch_norm_moves_only_where_it_is_trained(tiny, adapter, moves):
    models.save_images(Path("images"))
    result = fedopt.run(
        **FLAGS, data_path="images", pretrained=tiny("resnet"), adapter=adapter, total_rounds=1
    )
    means = [values for name, values in result.params.items() if "running_mean" in name]
    assert any(values.any() for values in means) == bool(means) == moves


def test_arrays_in_either_layout_and_scale_give_the_same_run(tiny):
    draws = np.random.default_rng(0)
    x, y = draws.integers(256, size=(20, 8, 8, 3), dtype=np.uint8), np.arange(20) % 2
    np.savez("bytes.npz", x=x, y=y)
    np.savez("fractions.npz", x=x.transpose(0, 3, 1, 2) / 255, y=y)
    np.savez("scaled.npz", x=x / 128 - 1, y=y)
    flags = FLAGS | {"pretrained": tiny("vit"), "total_rounds": 1}
    assert_same_run(*(fedopt.run(**flags, data_path=f"{n}.npz") for n in ("bytes", "fractions")))
    with pytest.raises(fedopt.InputError, match="needs pixels from 0 to 1 or from 0 to 255"):
        fedopt.run(**flags, data_path="scaled.npz")
