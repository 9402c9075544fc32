"""What goes wrong with connectors."""

from handrail._base.errors import ConfigurationError, HandrailError
from handrail_action_kernel import PartlyFailed, ToolError


class ConnectorError(HandrailError, ToolError):
    """A connector is not there, or a request through it was refused or failed without effect."""


class FailedAfterWrite(ConnectorError, PartlyFailed):
    """A request failed without effect, but its tool had already sent a write, which stands."""


class SignInError(HandrailError):
    """An OAuth callback was refused. The user has to start again from a new sign-in URL."""


def missing_extra(error: ImportError) -> ConfigurationError:
    return ConfigurationError(
        f"Users' tokens need the package {error.name!r}. Install handrail-agent-core's `connectors` extra."
    )
