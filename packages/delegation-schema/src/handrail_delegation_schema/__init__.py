"""JSON Schemas for tools and sub-agents, converted reversibly for each model provider."""

from ._convert.wire import WireSchema
from ._errors import Problem, SchemaError
from ._schema import Schema

__all__ = ["Problem", "Schema", "SchemaError", "WireSchema"]
