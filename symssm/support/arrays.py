"""The array types that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def frozen(array: Floats) -> Floats:
    """A read-only view: the user's arrays may be read-only, and a kernel is compiled for one kind."""
    view = array.view()
    view.flags.writeable = False
    return view
