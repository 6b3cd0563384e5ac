"""The stages of a ring between registries that share only files."""
