"""The ring between registries that share only files."""
