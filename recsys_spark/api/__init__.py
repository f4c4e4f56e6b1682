"""The Python API. The commands go through it too."""
