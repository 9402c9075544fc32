"""An agent's conversations, as a page and over AG-UI."""
