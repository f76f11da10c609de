"""An export, opened by its own library, gives what `predict` does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax

import fedopt
from fedopt import InputError
from fedopt.flags.functions import named
from tests.support import Linear, toy_task

X = np.random.default_rng(0).random((5, 64), np.float32)
MODULE = """
import torch

def build(input_shape, num_outputs):
    layers = torch.nn.Linear(64, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, num_outputs)
    layers[0].bias.requires_grad = False
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)
"""


def chances(result, **options):
    return result.predict(X, **options).filter(like="probability/").to_numpy()


def test_weights_by_name(tabular, cli):
    result = fedopt.run(**tabular, freeze=":head")
    Path("clinic.csv").unlink()
    for out, read in [("m.npz", np.load), ("m.safetensors", load_file)]:
        assert cli("export", result.folder, f"--out={out}").status == 0
        np.testing.assert_equal(dict(read(out)), result.params)
    for out, words in [
        ("m.npz", "--overwrite"),
        ("m.keras", "must end in .npz, .safetensors or .pt."),
        ("m.npz/inside.npz", "writable folder"),
        ("runs/checkpoints/clinic/round_000009.npz", "the runs' own files"),
    ]:
        status, _, err = cli("export", result.folder, f"--out={out}")
        assert (status, words in err) == (2, True), err
    assert sorted(map(str, Path().iterdir())) == ["m.npz", "m.safetensors", "runs"]


def test_a_clients_module_loads_in_pytorch_after_its_file_has_moved():
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    Path("net.py").write_text(MODULE)
    flags = {"personal_weights": ":batch_norm", "num_clients": 2, "total_rounds": 2}
    result = fedopt.run(model="net.py:build", **flags)
    Path("net.py").rename("moved.py")
    client = {"client": result.client_metrics.client_id[0]}
    with pytest.raises(InputError, match=r"net\.py:build, which is gone"):
        result.export("m.safetensors", **client)
    moved = {"model": "moved.py:build"}
    module = named("model", "moved.py:build")(None, 10).eval()
    module.load_state_dict(load_file(result.export("m.safetensors", **client, **moved)))
    outputs = module(torch.from_numpy(X)).softmax(1).detach()
    np.testing.assert_allclose(outputs, chances(result, **client, **moved), atol=1e-6)
    other = {"client": result.client_metrics.client_id[1]}
    assert not np.allclose(outputs, chances(result, **other, **moved), atol=1e-3)


def test_a_keras_model_is_saved_whole():
    keras = pytest.importorskip("keras", minversion="3")

    def build(input_shape, num_outputs):
        layers = keras.layers.Flatten(), keras.layers.Dense(num_outputs)
        return keras.Sequential([keras.Input(input_shape), *layers])

    result = fedopt.run(model=build, total_rounds=1)
    model = keras.models.load_model(result.export("m.keras"))
    outputs = model(X)
    np.testing.assert_allclose(softmax(outputs, 1), chances(result), atol=1e-6)


def test_a_model_can_write_a_folder_which_replaces_only_its_like():
    @dataclass(frozen=True)
    class InFolder(Linear):
        export_format = "folder"

        def export_to(self, path, weights):
            path.mkdir()
            np.savetxt(path / "w.txt", weights["w"])

    result = fedopt.run(task=toy_task({"a": ([[1, 2]], [1])}, model=InFolder(2)), total_rounds=1)
    result.export("model-1.5")
    result.export("model-1.5", overwrite=True)
    np.testing.assert_allclose(np.loadtxt("model-1.5/w.txt"), result.params["w"])
    Path("model-1.5/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt would be lost"):
        result.export("model-1.5", overwrite=True)
    with pytest.raises(InputError, match="or name a folder"):
        result.export("model.onnx")
    assert sorted(map(str, Path().iterdir())) == ["model-1.5", "runs"]
