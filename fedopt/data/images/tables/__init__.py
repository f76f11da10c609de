"""Images that a table holds, or lists by their paths."""
