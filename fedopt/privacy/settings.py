"""Release 0.1.0's name for its one mechanism."""

from fedopt.privacy.gaussian import Gaussian as Privacy

__all__ = ["Privacy"]
