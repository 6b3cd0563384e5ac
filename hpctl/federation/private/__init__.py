"""What a training under `train.privacy` releases: its tallies, its steps, and their record."""
