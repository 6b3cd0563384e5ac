"""A registry's reports as HDF5 token shards, and batches from them."""
