"""The gate inside other agent hosts, one module a host. Each imports only its own host."""
