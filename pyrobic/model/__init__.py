"""The model: axes with their class priors, tables with their margins, and the state of a run."""
