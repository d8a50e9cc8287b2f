"""What a cell can be: one file for each family, and the problem that binds one to data."""
