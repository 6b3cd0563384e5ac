"""Autocoded answers as NAACCR XML."""
