"""What a cell can be: one file for each family, and what they share."""
