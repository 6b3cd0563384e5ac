"""Scoring a bundle on any labelled file, against what its thresholds promise."""
