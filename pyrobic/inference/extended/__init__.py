"""CAVI for a model that a user has extended in Pyro. Importing these modules imports Pyro."""
