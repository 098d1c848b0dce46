"""Parameters that differ by series: random effects, and values by the labels of a column."""
