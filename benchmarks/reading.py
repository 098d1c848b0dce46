"""Time from a file or a frame to validated data, beside a bare pandas.read_csv.

python benchmarks/reading.py [--rows 1e7]
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from symssm.data.prepare import prepare
from symssm.spec.loading import read_model

SPEC = read_model(Path(__file__).parents[1] / "examples" / "noisy_ou.toml")


def best(call, repeats):
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=repeats))


def files(rows, folder):
    count = np.arange(rows)
    frame = pd.DataFrame({"t": count / 100, "y": np.random.default_rng(0).standard_normal(rows).round(6)})
    dated = frame.assign(t=np.datetime_as_string(np.datetime64("2024-01-01T00:00:00") + count))
    forms = {
        "times and values": (frame, {}, {}, {}),
        "values alone": (frame[["y"]], {}, {}, {"dt": 0.01}),
        "decimal commas": (frame, {"sep": ";", "decimal": ","}, {}, {}),
        "dates": (dated, {}, {"parse_dates": ["t"]}, {"time_unit": "h"}),
    }
    print(f"{f'CSV of {rows:,} rows':28}{'symssm, s':>10}{'pandas, s':>11}{'ratio':>7}")
    for name, (table, dialect, parsing, options) in forms.items():
        path = Path(folder, "data.csv")
        table.to_csv(path, index=False, **dialect)
        calls = partial(prepare, SPEC, path, **options), partial(pd.read_csv, path, **dialect, **parsing)
        ours, bare = np.min([[best(call, 1) for call in calls] for _ in range(4)], axis=0)
        print(f"{name:28}{ours:10.2f}{bare:11.2f}{ours / bare:7.2f}", flush=True)


def arrays(rows=10**6):
    rng = np.random.default_rng(0)
    y, count = rng.standard_normal(rows), np.arange(rows)
    forms = {
        "dt=": {"dt": 0.01},
        "regular times": {"time": 1.7e9 + count / 100},
        "times with 20 gaps": {"time": (count + count // (rows // 21)) / 100},
        "times to four decimals": {"time": np.round(count / 12, 4)},
        "irregular times": {"time": np.cumsum(rng.random(rows))},
        "dates": {"time": pd.date_range("2024", periods=rows, freq="s", tz="UTC"), "time_unit": "h"},
    }
    print(f"\n{f'Array of {rows:,} values':28}{'ms':>10}")
    for name, options in forms.items():
        print(f"{name:28}{1e3 * best(partial(prepare, SPEC, y, **options), 10):10.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e7)
    with tempfile.TemporaryDirectory() as scratch:
        files(int(parser.parse_args().rows), scratch)
    arrays()
