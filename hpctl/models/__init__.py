"""The models, and the bundles that store them."""
