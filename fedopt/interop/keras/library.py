import os
from typing import Any

from fedopt.backend import tf
from fedopt.errors import InputError


def _other_backend(backend: str) -> InputError:
    return InputError(
        f"Keras is set to run on {backend}, but fedopt trains with TensorFlow. "
        "Start Python with KERAS_BACKEND=tensorflow."
    )


def import_keras() -> Any:
    """Keras 3 on TensorFlow, or an error that says how to get that."""
    tensorflow = tf.__version__
    try:
        import keras
    except ModuleNotFoundError as error:
        # Keras imports its backend, which is named in this variable or in its own settings file.
        backend = os.environ.get("KERAS_BACKEND", error.name)
        if backend in ("jax", "torch", "openvino"):
            raise _other_backend(backend) from error
        raise
    if int(keras.__version__.split(".")[0]) < 3:
        raise InputError(
            f"A Keras model needs Keras 3, but this is Keras {keras.__version__} with TensorFlow "
            f"{tensorflow}. Use TensorFlow 2.16 or newer, which rules out --engine=tff."
        )
    if keras.backend.backend() != "tensorflow":
        raise _other_backend(keras.backend.backend())
    return keras
