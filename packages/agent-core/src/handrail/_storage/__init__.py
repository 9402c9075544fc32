"""Each user's files and data."""

from handrail._storage.files import user_storage
from handrail._storage.results import encode_result

__all__ = ["encode_result", "user_storage"]
