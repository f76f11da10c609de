import numpy as np


def probabilities(outputs: np.ndarray, are_logits: bool) -> np.ndarray:
    """A column for each class, from a classifier's outputs. One output is that of class 1."""
    from scipy.special import expit, softmax

    values = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    if values.shape[1] > 1:
        return softmax(values, 1) if are_logits else values
    second = expit(values) if are_logits else values
    return np.hstack([1 - second, second])
