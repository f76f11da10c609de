"""A user's tables, from their files to typed columns."""
