"""An agent's template values."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any


class Context(MutableMapping[str, Any]):
    """Values by key or by attribute. It is no ``dict``, whose ``update`` and ``pop`` would skip the check."""

    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any], check_user: Callable[[Any], None]) -> None:
        # The check is held weakly, so that a dropped agent is freed at once.
        vars(self).update(_values=dict(values), _check_user=weakref.WeakMethod(check_user))

    def _check(self, name: str, value: Any) -> None:
        if name == "user_id" and (check := self._check_user()):
            check(value)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._check(name, value)
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        self._check(name, None)
        del self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(name)
        return self._values[name]

    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._values,)
