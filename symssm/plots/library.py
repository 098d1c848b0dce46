"""matplotlib is an extra: whether it is there, and which files it can write."""

import importlib.util
import io
from pathlib import Path
from typing import Any

from symssm.support.errors import DataError
from symssm.support.files import replacing

KINDS: tuple[str, ...] = ("overview", "states", "residuals", "predictions", "forecast", "paths", "effects")
KINDS += ("spectrum", "allan", "scaling", "profile")
DPI = 160
MISSING = "Plots need matplotlib. Run: pip install 'symssm[plot]'"


def has_matplotlib() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def require_matplotlib() -> None:
    if not has_matplotlib():
        raise ImportError(MISSING)


def require_picture_format(path: Path) -> None:
    if not has_matplotlib():
        raise DataError(MISSING)
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise DataError(f"{path} does not name a kind of picture. End it in .png, .svg or .pdf.")


def write_picture(figure: Any, path: Path) -> None:
    content = io.BytesIO()  # matplotlib's PDF writer would hide a full disk behind an error of its own
    figure.savefig(content, format=path.suffix[1:], dpi=DPI)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getvalue())
