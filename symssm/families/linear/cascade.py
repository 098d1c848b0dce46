"""An all-pass filter with given poles, whose states are orthogonal filters of its input."""

from typing import Any

from symssm.compiled.kernel import helper
from symssm.support.arrays import Floats


@helper(inline="always")
def cascade(signals: Any, feed: int, turns: Floats, poles: int, depth: int) -> None:
    """Advances copies of the filter in series: a column of `signals`, with the input and `depth` states.

    A pair of poles is two rotations of a lattice, whose sines and cosines are a row of `turns`.
    """
    x = signals[0, feed]
    for first in range(1, 1 + depth, poles):
        for pair in range(poles // 2):
            a = first + 2 * pair
            inner, outer = signals[a, feed], signals[a + 1, feed]
            forward = turns[pair, 3] * x - turns[pair, 2] * outer
            x = turns[pair, 2] * x + turns[pair, 3] * outer
            signals[a, feed] = turns[pair, 1] * forward - turns[pair, 0] * inner
            signals[a + 1, feed] = turns[pair, 0] * forward + turns[pair, 1] * inner
        if poles == 1:  # as below, but the input is put together last, which halves the wait for it
            old, pole = signals[first, feed], turns[0, 0]
            signals[first, feed] = (
                pole * old + x - pole * signals[first - 1, feed] if first > 1 else pole * old + x
            )
            x = old
        elif poles % 2:
            old = signals[first + poles - 1, feed]
            signals[first + poles - 1, feed] = new = turns[poles // 2, 0] * old + x
            x = old - turns[poles // 2, 0] * new
