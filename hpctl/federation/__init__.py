"""Training across registries: routes, one turn, its scheduler, and two transports."""
