"""Reports as they arrive: readers, splits and the synthetic corpus."""
