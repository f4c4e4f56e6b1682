"""Sequential models, which learn from the timestamps of interactions: repeats and item order."""
