"""Run every benchmark with its default options, one at a time. Use an idle machine.

python benchmarks/all.py [NAME ...]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

SCRIPTS = {
    path.stem: path
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if path.stem != "all" and not path.stem.endswith("baselines")  # the others time those beside symssm
}


def succeeds(name):
    print(f"== {name}", flush=True)
    began = time.perf_counter()
    status = subprocess.run([sys.executable, SCRIPTS[name]]).returncode
    print(
        f"== {name} {'failed after' if status else 'took'} {time.perf_counter() - began:.0f} s\n", flush=True
    )
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(SCRIPTS)}")
    names = parser.parse_args().names or SCRIPTS
    if unknown := set(names) - set(SCRIPTS):
        parser.error(f"there is no {', '.join(sorted(unknown))}. Choose from: {', '.join(SCRIPTS)}.")
    failed = [name for name in names if not succeeds(name)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
