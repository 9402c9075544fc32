"""Taking an action from its proposal to its recorded outcome."""
