"""From an item table to counts of terms."""
