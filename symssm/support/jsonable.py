"""Results as the plain values that strict JSON holds."""

import math
from typing import Any


def jsonable(value: Any, spell: bool = False) -> Any:
    """JSON has no NaN or infinity. They become None, or if spelt, the strings that `float` reads."""
    if hasattr(value, "items"):  # a Series or a DataFrame too
        return {str(key): jsonable(each, spell) for key, each in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [jsonable(each, spell) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if spell else None
    return value
