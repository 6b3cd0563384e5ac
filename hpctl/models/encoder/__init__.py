"""A Hugging Face encoder, fine-tuned as a classifier."""
