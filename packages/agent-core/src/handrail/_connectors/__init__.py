"""Named services and the credentials that reach them."""
