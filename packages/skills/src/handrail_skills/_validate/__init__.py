"""Check skills before they are used."""
