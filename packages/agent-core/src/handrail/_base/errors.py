"""The errors that agent-core raises."""


class HandrailError(Exception):
    """The base of agent-core's errors. The message names the cause and the fix."""

    run_id: str | None = None
    """The run that the error interrupted, if any. It can be continued."""


class ConfigurationError(HandrailError, ValueError):
    """An agent, a connector or an agent folder is set up wrongly."""


class ProviderError(HandrailError):
    """The model's provider failed or refused the request."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextOverflowError(ProviderError):
    """The request does not fit the model's window."""


class RunError(HandrailError):
    """A run or a session is not in a state that allows what was asked."""
