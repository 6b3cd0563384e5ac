"""Who trains when and what travels: routes, and their executor."""
