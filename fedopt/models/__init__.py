"""Models as pure functions of named weights."""

from fedopt.models.base import Classifier, Model, Score
from fedopt.models.features import note_features
from fedopt.models.mlp import MLP

__all__ = ["MLP", "Classifier", "Model", "Score", "note_features"]
