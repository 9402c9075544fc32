from handrail import ToolError, tool

STAGING = {"v1": 0.042, "v2": 0.003}


@tool(sandbox="read", effects=[])
def error_rate(version: str) -> float:
    """Return the share of requests that fail in staging."""
    if version not in STAGING:
        raise ToolError(f"Staging has only {', '.join(STAGING)}.")
    return STAGING[version]
