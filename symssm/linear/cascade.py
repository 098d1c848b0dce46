"""An all-pass filter with given poles, whose states are orthogonal filters of its input."""

from typing import Any

from symssm.arrays import Floats
from symssm.compiled.kernel import helper


@helper(inline="always")
def cascade(state: Any, feed: int, x: Any, turns: Floats, poles: int, depth: int) -> None:
    """Advances the first `depth` rows of a column of `state`, as copies of the filter in series.

    A pair of poles is two rotations of a lattice, whose sines and cosines are a row of `turns`.
    """
    for first in range(0, depth, poles):
        for pair in range(poles // 2):
            a = first + 2 * pair
            inner, outer = state[a, feed], state[a + 1, feed]
            forward = turns[pair, 3] * x - turns[pair, 2] * outer
            x = turns[pair, 2] * x + turns[pair, 3] * outer
            state[a, feed] = turns[pair, 1] * forward - turns[pair, 0] * inner
            state[a + 1, feed] = turns[pair, 0] * forward + turns[pair, 1] * inner
        if poles % 2:
            old = state[first + poles - 1, feed]
            state[first + poles - 1, feed] = new = turns[poles // 2, 0] * old + x
            x = old - turns[poles // 2, 0] * new
