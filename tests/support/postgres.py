"""A throwaway Postgres server on loopback."""
