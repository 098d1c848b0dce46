"""Steps that differ only because the times were rounded are made equal."""

import numpy as np

from symssm.support.arrays import Floats, Integers

SAMPLE = 255  # steps looked at to find the usual one
COARSEST = 0.15  # times printed more coarsely than this share of a step are taken as exact
CHANCE = 5e-3  # how seldom irregular times may pass for rounded ones


def regular_steps(
    times: Floats, steps: Floats, edges: Integers, epsilon: float = 2.0**-52
) -> tuple[float | None, Floats | None]:
    """The one step of a regular grid, or else all the steps, which are changed in place.

    `steps` are the differences of the times, with 0 at each series' first row, and `epsilon` is the
    relative precision that the times were stored with.
    """
    sample = _sample(steps)
    if not len(sample):
        return None, steps
    usual = float(sample[len(sample) // 2])
    largest = max(abs(times[edges[:-1]]).max(), abs(times[edges[1:] - 1]).max())
    # Spreadsheets and R print 15 digits, which is a little coarser than a float.
    noise = min(max(2 * epsilon * largest, min(2e-14 * largest, 1e-6 * usual)), COARSEST * usual)
    near = sample[abs(sample - usual) <= COARSEST * usual]
    if 4 * len(near) < len(sample) or len(near) == 1 < len(sample):
        return None, steps
    found = None
    if near[-1] - near[0] > noise:
        found = _printed_grid(times, steps, usual, near[-1] - near[0], noise)
    if found is None and 4 * np.count_nonzero(abs(near - usual) <= noise) >= len(sample):
        found = _float_grid(steps, usual, noise)
        if np.any(abs(steps[found[1]] - usual) <= COARSEST * usual):  # digits that seldom carry
            found = _printed_grid(times, steps, usual, 0, noise) or found
    return (None, steps) if found is None else _evened(steps, edges, *found)


def _sample(steps: Floats) -> Floats:
    """Some positive steps, sorted. Golden-ratio strides keep clear of any period in the data."""
    if len(steps) > SAMPLE:
        steps = steps[(np.arange(SAMPLE) * 0.6180339887498949 % 1 * len(steps)).astype(np.intp)]
    return np.sort(steps[steps > 0])


def _float_grid(steps: Floats, usual: float, noise: float) -> tuple[float, Integers, float]:
    """The mean of the steps near the usual one, the rows of the others, and the times' resolution."""
    others = np.flatnonzero((steps < usual - noise) | (steps > usual + noise))
    kept = steps[others]
    steps[others] = 0  # subtracting long gaps from the total would lose digits
    mean = steps.sum() / (len(steps) - len(others))
    steps[others] = kept
    return float(mean), others, noise


def _printed_grid(
    times: Floats, steps: Floats, usual: float, spread: float, noise: float
) -> tuple[float, Integers, float] | None:
    """As `_float_grid`, if the usual steps are what a regular grid printed to few digits would give."""
    resolution = _resolution(times, noise)
    coarsest = float(np.max(resolution))
    if not 2 * noise < coarsest <= COARSEST * usual or spread > 2 * coarsest + noise:
        return None
    step, others, _ = _float_grid(steps, usual, max(3 * coarsest, COARSEST * usual))
    count = len(steps) - len(others)
    if (2 * coarsest / step) ** (count - 1) > CHANCE:
        return None
    errors = steps - step
    errors[others] = 0
    # Two roundings move a step by less than one last digit. Jitter in that digit moves it by a whole one.
    if np.any(abs(errors) >= resolution * (1 - 1e-7) + 2 * (coarsest - resolution) / count):
        return None
    drift = np.cumsum(errors)
    if np.max(np.maximum.reduceat(drift, others) - np.minimum.reduceat(drift, others)) > 2 * coarsest:
        return None  # rounding does not add up along a run, as a wandering clock's errors do
    return step, others, coarsest


def _resolution(times: Floats, noise: float) -> Floats | float:
    """The size of the last printed digit, for all steps or for each. It is 0 for whole numbers."""
    early, late = _last_decimal(times[:32], noise), _last_decimal(times[-32:], noise)
    if early < late < 1:  # as %g prints them: fewer decimals as the times grow
        digits = round(float(np.log10(_last_digit(abs(times[-32:]).max(), 0) / late)))
        if _multiples(times, sizes := _last_digit(times, digits), noise):
            return np.maximum(sizes, np.roll(sizes, 1))
    size = min(early, late)
    if size and not _multiples(times, size, noise):  # the middle has more digits than the ends
        size = _last_decimal(times, noise)
    return size % 1


def _last_decimal(times: Floats, noise: float) -> float:
    return next((size for size in 10.0 ** -np.arange(13) if _multiples(times, size, noise)), 0)


def _last_digit(times: Floats, digits: int) -> Floats:
    return 10.0 ** (np.floor(np.log10(np.maximum(abs(times), 1e-200))) + 1 - digits)


def _multiples(times: Floats, size: Floats | float, noise: float) -> bool:
    nearest = np.rint(times / size)
    nearest *= size
    nearest -= times
    return bool(-noise <= nearest.min() and nearest.max() <= noise)


def _evened(
    steps: Floats, edges: Integers, step: float, others: Integers, resolution: float
) -> tuple[float | None, Floats | None]:
    step = _shortest(step, resolution * len(others) / (len(steps) - len(others)))
    if len(others) == len(edges) - 1:
        return step, None
    gaps = steps[others]
    whole = np.rint(gaps / step) * step
    steps.fill(step)
    steps[others] = np.where((whole > 0) & (abs(gaps - whole) <= resolution), whole, gaps)
    return None, steps


def _shortest(step: float, error: float) -> float:
    """The step as its owner would write it, 0.01 for 0.009999999999999998, if that is within a hair."""
    short = float(f"{step:.6g}")
    return short if abs(short - step) <= min(error, 1e-7 * step) else step
