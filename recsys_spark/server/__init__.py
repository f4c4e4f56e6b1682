"""The HTTP server: its routes, the reloading of models and rules, its monitoring and its worker processes."""
