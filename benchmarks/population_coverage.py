"""How often the default 95% intervals of a population hold the truth, with and without noise in the states.

python benchmarks/population_coverage.py [--replications N] [--subjects N] [--case oral|noisy]
"""

import argparse
import time

import numpy as np
from population_trials import E_TRUTH, NOISY, NOISY_TRUTH, ORAL, fitted, noisy_trial, oral_trial

CASES = {"oral": (ORAL, oral_trial, E_TRUTH), "noisy": (NOISY, noisy_trial, NOISY_TRUTH)}
REPORTED = 50  # replications between two lines

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--subjects", type=int, default=100)
    parser.add_argument("--case", choices=CASES)
    options = parser.parse_args()
    for name in [options.case] if options.case else CASES:
        model, trial, truth = CASES[name]
        hits, failed, began = [], 0, time.process_time()
        for seed in range(1, options.replications + 1):
            fit = fitted(model, *trial(seed, options.subjects))
            ends, values = fit.conf_int().to_numpy(), np.array([*truth.values()])
            hits.append((ends[:, 0] <= values) & (values <= ends[:, 1]))
            failed += not fit.converged
            if seed % REPORTED == 0 or seed == options.replications:
                shares = ", ".join(
                    f"{key} {x:.3f}" for key, x in zip(truth, np.mean(hits, axis=0), strict=True)
                )
                pace = (time.process_time() - began) / seed
                print(
                    f"{name}, {seed} trials, {failed} not converged, {pace:.2f} s each: {shares}", flush=True
                )
