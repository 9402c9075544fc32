"""The package's one error."""


class TemplateError(ValueError):
    """A command failed, or the engine was misused. ``command`` and ``line`` say where, if in a template."""

    def __init__(self, message: str, *, command: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.command = command
        self.line = line
