"""Pictures of a fit, and the report."""
