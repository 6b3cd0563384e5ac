"""Reports: reading them, their text, their shards and variables, and synthetic ones."""
