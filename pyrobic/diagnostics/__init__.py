"""Whether to trust a fit: the checks behind ``diagnose``, and the export to ArviZ."""
