"""Shared weights, and a DataLoader, for torch. Importing this imports torch."""

from ._follower import WeightFollower, follow_weights
from ._loader import DataLoader
from ._weights import load_weights

__all__ = ["DataLoader", "WeightFollower", "follow_weights", "load_weights"]
