"""The search for the best optimum, and for the class counts."""
