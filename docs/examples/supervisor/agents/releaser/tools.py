from handrail import tool


@tool(sandbox="write-local", effects=["world_state_change"])
def deploy(version: str) -> str:
    """Deploy a version to production."""
    with open("releases.log", "a", encoding="utf-8") as log:
        print(f"deployed {version!r}", file=log)
    return f"{version} is live."
