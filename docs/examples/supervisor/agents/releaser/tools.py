from handrail import tool


@tool(sandbox="write-local", effects=["world_state_change"])
def roll_back(version: str) -> str:
    """Take a version out of production."""
    with open("releases.log", "a", encoding="utf-8") as log:
        print(f"rolled back {version!r}", file=log)
    return f"{version} is no longer live."


@tool(
    sandbox="write-local",
    effects=["world_state_change"],
    undo=lambda inputs, output: ("roll_back", {"version": inputs["version"]}),
)
def deploy(version: str) -> str:
    """Deploy a version to production."""
    with open("releases.log", "a", encoding="utf-8") as log:
        print(f"deployed {version!r}", file=log)
    return f"{version} is live."
