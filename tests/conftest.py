"""Tests keep out of the user's own cache, and share one of their own."""

import os
from pathlib import Path

import pytest

import symssm

os.environ.setdefault("SYMSSM_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "symssm"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def hidden_ou():
    return symssm.load(EXAMPLES / "hidden_ou.toml")


@pytest.fixture(scope="session")
def noisy_ou():
    return symssm.load(EXAMPLES / "noisy_ou.toml")


@pytest.fixture(scope="session")
def oscillator():
    return symssm.load(EXAMPLES / "oscillator.toml")
