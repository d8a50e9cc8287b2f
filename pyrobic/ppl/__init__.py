"""The Pyro route: the model, the guide and a fast loss. Importing any of them imports Pyro."""
