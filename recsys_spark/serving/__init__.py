"""The serving path shared by batch and single requests: recommend, predict, similar and explain."""
