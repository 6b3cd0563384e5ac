"""The one training loop, and its optimizer."""
