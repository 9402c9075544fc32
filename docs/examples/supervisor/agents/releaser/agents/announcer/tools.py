from handrail import tool


@tool(sandbox="write-local", effects=["publication"])
def announce(text: str) -> str:
    """Publish a message to all customers."""
    with open("releases.log", "a", encoding="utf-8") as log:
        print(f"announced {text!r}", file=log)
    return "Published."
