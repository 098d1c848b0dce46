"""The constants of the local optimisation and of the search, each with its reason.

Gains and falls are in log-likelihood. A decrement is Newton's: the squared distance to the maximum in
standard errors. Lengths of steps are in the logarithms of bounded parameters.
"""

# A step
STRIDE = 2.5  # about the longest: a quadratic model says little of a parameter ten times larger
LONGEST = 1.5 * STRIDE  # beyond it, the damping rises
SHORTENINGS = 4  # the most times that it does so for one step
FLAT = 1e-14  # an eigenvalue of a matrix with a unit diagonal that rounding could explain
DRIFTING = 0.25  # a step so long shows a parameter on its way to a bound, or off a plateau
LANDING = 0.02  # the slope in its logarithm under which such a parameter is tried on the bound
STRAIGHT = 0.01  # along a step so short, the scores at its ends give the gain
SETTLED = 2e-5  # a step so short no longer changes a printed digit
GREAT = 10  # far from a maximum, a step that gains so much will do, whatever it promised
CORRECTIONS = 3  # of one step, back to a curved ridge
RETRIES = 12, 5  # of one step with more damping: where there is much to gain, and where rounding may hide it
TURNS = 5  # Newton steps that bring a phase back to its ridge

# A local optimisation
TOLERANCE = 1e-7  # on the decrement
ROUGH = 0.05  # the same, for one that only tells maxima apart
STALLED = 1e-5  # the same, where rounding hides any further gain
ROUNDING = 1e-3  # the most that rounding is taken to move a log-likelihood
SCORING_STEPS = 20  # after so many, Fisher scoring is too slow, as when the model does not fit
QUADRATIC = 30  # a decrement under which Newton's method is quicker than scoring
MISSES = 2  # times that a parameter's bound may prove wrong before it is no longer tried

# The search
SAME = 0.1  # rough maxima this close count as one
CARRIED = 4  # the most maxima that go on from one stage to the next
RIVAL, SUBSAMPLE_RIVAL = 2, 30  # a maximum so far below the best may still win, once refined on all the data
SURROGATE_RIVAL = 5  # the same, on a likelihood that is near the exact one
IN_SIGHT = 15  # a decrement under which one more step nearly arrives
HOPELESS = 20  # a point so far below a known maximum, beyond five decrements, will not pass it
MISFIT = 6.0  # chance leaves less than this to gain, about 999 times in 1,000
LOOSE = 1.0  # a standard error of a logarithm that leaves the order of magnitude open
FIRM, PAIR = 0.25, 2  # one under which a maximum with no rival needs a start less, but at least so many
PLATEAU = 1e3  # a standard error of so many times its start value shows a parameter that is stranded
STRANDED = 0.34  # of a vote, for a start that ends so: a plateau is wide, and easy to reach
FEW = 3  # if fewer starts than this reach the best maximum, the fit says so
EFFORT, LONG = (8000, 3000), 2000  # the most starts times parameters squared: for few values, and for more
FEWEST_STARTS = 12  # that EFFORT leaves a large model, which has the most maxima
DONORS = 8  # the most rivals whose parts are tried in the best maximum
LINKED = 0.3  # parameters interact if their curvature, scaled to a unit diagonal, exceeds this
HOPS = 10  # the most times that a neighbour takes over from the best maximum
TEETH = 100  # the same, along the comb of a wave
