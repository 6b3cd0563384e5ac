"""Searching over config keys: many trials in one job, with Optuna."""
