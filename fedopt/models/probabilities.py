import numpy as np

from fedopt.errors import InputError


def undeclared(user: str) -> InputError:
    return InputError(
        f"{user} must know whether the module gives logits or probabilities, and its loss does "
        "not say. Add --outputs=logits or --outputs=probabilities, or give TorchModel `outputs`."
    )


def probabilities(outputs: np.ndarray, are_logits: bool | None) -> np.ndarray:
    """A column for each class, from a classifier's outputs. One output is that of class 1."""
    from scipy.special import expit, softmax

    values = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    if values.shape[1] > 1:
        # Whatever else they are, the softmax keeps the classes' order.
        return values if are_logits is False else softmax(values, 1)
    if are_logits is None:
        raise undeclared("A metric")
    second = expit(values) if are_logits else values
    return np.hstack([1 - second, second])
