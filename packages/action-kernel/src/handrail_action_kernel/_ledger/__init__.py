"""Actions in the store, and what people decide about them."""
