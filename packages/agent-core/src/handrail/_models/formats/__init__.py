"""One file a wire format. They only encode and decode."""
