"""What a fit found: its estimates, predictions, tables and file."""
