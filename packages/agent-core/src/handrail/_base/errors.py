"""The errors that agent-core raises."""

from typing import Literal


class HandrailError(Exception):
    """The base of agent-core's errors. The message names the cause and the fix."""

    run_id: str | None = None
    """The run that the error interrupted, if any. It can be continued."""


class ConfigurationError(HandrailError, ValueError):
    """An agent, a connector or an agent folder is set up wrongly."""


class ProviderError(HandrailError):
    """The model's provider failed or refused the request."""

    blames: Literal["media", "text"] | None = None
    """The kind of content in the conversation that may have caused the refusal."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextOverflowError(ProviderError):
    """The request does not fit the model's window."""


class UnsupportedFileError(ProviderError, ConfigurationError):
    """The model cannot take a file of this kind."""

    blames = "media"


class RunError(HandrailError):
    """A run or a session is not in a state that allows what was asked."""
