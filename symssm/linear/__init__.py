"""Hidden linear SDEs."""
