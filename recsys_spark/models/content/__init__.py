"""Content-based models, which learn from item text, vectors or user attributes, and so handle cold start."""
