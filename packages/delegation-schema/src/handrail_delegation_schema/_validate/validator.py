"""Validates payloads against one document, and names the fault in a document that is no schema."""

from collections.abc import Callable
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType
from referencing import Registry
from referencing.exceptions import Unresolvable

from .._document.keywords import TYPES
from .._errors import Problem, SchemaError, show_path
from .._json import MAX_DEPTH, Json, copy
from .dialect import Dialect, check, modernize
from .patterns import PatternError


class Validator:
    """One document, compiled."""

    def __init__(self, document: Json) -> None:
        self._document = modernize(copy(document))
        # An empty registry has no way to retrieve anything.
        self._compiled = Dialect(self._document, registry=Registry())

    def problems(self, payload: Any) -> list[Problem]:
        """What is wrong with ``payload``."""
        try:
            payload = copy(payload)
        except SchemaError as error:
            return [Problem((), str(error))]
        return self._check(self._compiled, payload)

    def test_for(self, subschema: Json) -> Callable[[Any], bool]:
        """A function that says whether a value fits ``subschema``, whose references are into the document."""
        compiled = self._compiled.evolve(schema=modernize(copy(subschema, 4 * MAX_DEPTH)))
        return lambda value: not self._check(compiled, value)

    def fault(self, error: Exception) -> SchemaError:
        """Names the place where the document is not JSON Schema, which is what caused ``error``."""
        meta = Draft202012Validator(Draft202012Validator.META_SCHEMA)
        found = max(meta.iter_errors(self._document), key=lambda found: len(found.path), default=None)
        if found is None:
            return SchemaError(f"The schema cannot be read: {error!r}.")
        problem = found.message
        if found.path and found.path[-1] == "type":
            problem = f"{found.instance!r} is not a JSON type. Use one of: {', '.join(TYPES)}"
        return SchemaError(f"The schema is not valid JSON Schema at {show_path(found.path)}: {problem}.")

    def _check(self, compiled: Any, value: Any) -> list[Problem]:
        try:
            return [Problem(finding.path, finding.message) for finding in check(compiled, value)]
        except Unresolvable as error:
            cause = f"the schema refers to {error.ref!r}, which is not in it and is never fetched"
        except PatternError as error:
            cause = str(error)
        except RecursionError:
            cause = "the value is nested too deep for this schema, or the schema refers only to itself"
        except (AttributeError, KeyError, TypeError, UnknownType, ZeroDivisionError) as error:
            raise self.fault(error) from error
        except (OverflowError, ValueError):
            cause = "a number in it is too large"
        return [Problem((), f"cannot be checked: {cause}")]
