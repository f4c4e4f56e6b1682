"""Output directories, manifests and saved models."""
