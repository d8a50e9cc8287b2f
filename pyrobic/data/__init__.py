"""Matrices with their names and checks, and the two products for each kind of storage."""
