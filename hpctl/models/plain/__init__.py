"""Any `nn.Module` from padded tokens to logits, as a classifier."""
