"""The typed config, and reading it from YAML."""
