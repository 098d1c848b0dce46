"""How long `symssm fit` takes on an empty cache and for a model never seen before, beside a warm run.

    python benchmarks/first_answer.py [--rows 5000] [--models 4]

Times are processor seconds on one thread. The first model meets an empty cache, and the others the cache that
those before them left.
"""

import argparse
import os
import tempfile
from pathlib import Path

from peers import Shape, by_command, simulate

MODELS = [
    (Shape(2), False),
    (Shape(1, bars=True), False),
    (Shape(2, driven=True), True),
    (Shape(4, chain=True), True),
    (Shape(2, outputs=8), True),
    (Shape(1, length=20), False),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--models", type=int, default=len(MODELS))
    options = parser.parse_args()
    os.environ["SYMSSM_QUIET"] = "1"
    print(f"{'model':38}{'first':>8}{'warm':>8}{'ratio':>8}  kernels compiled")
    with tempfile.TemporaryDirectory() as folder:
        for shape, even in MODELS[: options.models]:
            frame, before = simulate(shape, options.rows, even, 0).frame(), {*Path(folder).rglob("*.nbc")}
            first, warm = (by_command(shape, frame, folder, "cache")[0] for _ in range(2))
            compiled = sorted(path.name.split(".")[0] for path in {*Path(folder).rglob("*.nbc")} - before)
            print(
                f"{shape!s:38}{first:8.2f}{warm:8.2f}{first / warm:8.1f} ",
                *compiled or ["none"],
                flush=True,
            )


if __name__ == "__main__":
    main()
