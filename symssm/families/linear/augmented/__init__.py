"""Linear models with added states: a comb for fractional or flicker noise, an integral for an average."""
