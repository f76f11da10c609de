"""A finished run's model, exported or applied to new data."""

from fedopt.prediction.exporting import export
from fedopt.prediction.predicting import predict

__all__ = ["export", "predict"]
