"""The models, as operations on blocks. Each module defines settings, fitted state, a user side and an item side."""
