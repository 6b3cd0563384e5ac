"""The multitask CNN."""
