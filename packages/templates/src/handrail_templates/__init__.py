"""Instruction templates with static and dynamic commands.

The functions here act on ``default_engine``. Make a ``TemplateEngine`` for commands of your own.
"""

from ._engine import TemplateEngine
from ._errors import TemplateError
from ._handlers import Handler
from ._template import Command, Template

default_engine = TemplateEngine()
"""The engine of the functions here, and of each agent that is given no other."""

register = default_engine.register
unregister = default_engine.unregister
has = default_engine.has
get_registered_handlers = default_engine.get_registered_handlers
compile = default_engine.compile
process = default_engine.process
process_sync = default_engine.process_sync

__all__ = [
    "Command",
    "Handler",
    "Template",
    "TemplateEngine",
    "TemplateError",
    "compile",
    "default_engine",
    "get_registered_handlers",
    "has",
    "process",
    "process_sync",
    "register",
    "unregister",
]
