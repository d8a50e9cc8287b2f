"""The functions that users call: they check arguments, call an engine and return a result."""
