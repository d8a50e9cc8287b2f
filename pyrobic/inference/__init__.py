"""The hand-written inference: state, ELBO, CAVI, starts and the search."""
