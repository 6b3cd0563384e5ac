"""From a bundle and raw text to answers."""
