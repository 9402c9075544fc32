"""YAML rules with CEL conditions."""

from .document import PolicyError
from .policy import Policy

__all__ = ["Policy", "PolicyError"]
