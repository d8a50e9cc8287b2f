"""One module for each command, with a function ``run`` of the parsed arguments."""
