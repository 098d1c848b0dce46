"""What the general filter is told about each row and each value."""

# A value is:
SKIP = 0  # missing
SEEN = 1
PIN = 2  # conditioned on, since it fixes a diffuse direction
RESTART = 3  # no observation, but its integrated output starts again from 0

# A row may be both:
FIRST = 1  # of a series
DIFFUSE = 2  # at or before its series' last pin

# How fast each of two running sums forgets past errors. White errors have no echo of any of them.
FADES = (0.0, 0.97)

FAINTEST = 1e-60  # what is left of a diffuse direction that a long step has all but erased
