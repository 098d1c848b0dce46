"""Many fits at once: Monte Carlo studies, the bootstrap, and a fit for each series."""
