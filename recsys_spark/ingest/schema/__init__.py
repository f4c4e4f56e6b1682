"""Schema inference: from a sample of a table to the role and the format of each column."""
