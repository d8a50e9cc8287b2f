"""Reading matrices from the files that people have."""
