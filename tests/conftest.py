"""Tests keep out of the user's own cache, and share one of their own."""

import os
from pathlib import Path

os.environ.setdefault("SYMSSM_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "symssm"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
