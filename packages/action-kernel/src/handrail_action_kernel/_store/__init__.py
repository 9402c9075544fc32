"""One SQL store in two dialects: append-only streams, versioned records and leases."""
