"""The stages of a study, in order, each skipped where its work is already done."""
