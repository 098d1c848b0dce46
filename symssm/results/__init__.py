"""What comes after a fit: intervals, states, diagnostics, comparisons, pictures and files."""
