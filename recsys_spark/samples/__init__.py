"""Seeded synthetic datasets with known structure, for the demo, the notebooks and the tests."""
