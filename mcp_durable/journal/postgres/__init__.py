"""The store that replicas share. Only this folder imports psycopg, which is an extra."""
