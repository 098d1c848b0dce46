"""Monte Carlo studies, a fit for each series, and the bootstrap."""

import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import symssm
from symssm.cli import main
from symssm.results.estimation import Replicates
from symssm.studies.bootstrap import bootstrap
from symssm.studies.running import run

OU = symssm.load(EXAMPLES / "noisy_ou.toml")
RATE = symssm.load(EXAMPLES / "interest_rate.toml")
TRUTH = {"a": 0.5, "b": 1.0, "s": 0.3}
DESIGN = {"n": 1000, "dt": 0.25, "seed": 7}
COMMAND = [
    "study",
    str(EXAMPLES / "noisy_ou.toml"),
    *["--truth", "a=0.5,b=1,s=0.3", "--n", "1000", "--dt", "0.25", "--seed", "7"],
]
ESTIMATORS = {"free": {}, "wrong s": {"fixed": {"s": 0.1}}}


def small_study(replications=24, **options):
    return symssm.study(OU, TRUTH, **{"executor": 1, **DESIGN, **options}, replications=replications)


@pytest.fixture(scope="module")
def study():
    return small_study(200, estimators=ESTIMATORS)


def test_a_replication_is_the_fit_of_its_path(study):
    fit = OU.fit(study.path(5), fixed={"s": 0.1})
    row = study.estimates.loc["wrong s", 5]
    assert_allclose(
        [row["a"], row["a_stderr"], row["loglik"]], [fit.params["a"], fit.stderr["a"], fit.loglik]
    )


def test_the_summary_is_that_of_the_estimates(study):
    fits, row = study.estimates.loc["free"], study.summary().loc["free", "b"]
    covered = (abs(fits["b"] - 1) < 1.96 * fits["b_stderr"]).mean()
    expected = {"mean": fits["b"].mean(), "bias": fits["b"].mean() - 1, "sd": fits["b"].std(), "failed": 0}
    expected |= {"stderr": fits["b_stderr"].mean(), "bias_mc": fits["b"].sem(), "coverage": covered}
    assert_allclose(row[list(expected)], list(expected.values()))
    assert row["sd_mc"] == pytest.approx(row["sd"] / np.sqrt(2 * 200), rel=0.25)


def test_a_study_tells_a_sound_estimator_from_a_biased_one(study):
    summary = study.summary()
    sound = summary.loc["free"]
    assert (abs(sound["coverage"] - 0.95) < 0.05).all()
    assert (abs(sound["sd"] - sound["predicted"]) < 3 * sound["sd_mc"]).all()
    assert summary.loc[("wrong s", "b"), "coverage"] < 0.1
    assert len(study.plot().axes) == 6 and "wrong s" in repr(study)


def test_an_estimate_on_its_bound_has_a_one_sided_interval():
    study = symssm.study(OU, {**TRUTH, "s": 0}, **DESIGN, replications=20, executor=1)
    assert 4 <= (study.estimates["s"] == 0).sum() <= 16
    assert study.summary().loc[("exact", "s"), "coverage"] >= 0.7


def test_results_depend_on_the_seed_alone(study):
    expected = study.estimates.loc["free"][:24]
    with ThreadPoolExecutor(3) as threads:
        for executor in None, 2, threads:
            assert_frame_equal(
                small_study(executor=executor).estimates.loc["exact"], expected, check_exact=True
            )
    assert not np.isin(small_study(seed=8).estimates["a"], expected["a"]).any()


def test_failures_are_counted_and_shown(monkeypatch):
    fit = symssm.Model.fit

    def fussy(model, data, **options):
        if data.values[0, 0] > 0.5:
            raise symssm.DataError("Too high a start.")
        return fit(model, data, **options)

    monkeypatch.setattr(symssm.Model, "fit", fussy)
    study = small_study()
    high = [study.path(number)["y"][0] > 0.5 for number in range(24)]
    assert 0 < sum(high) < 24 and list(~study.estimates["converged"]) == high
    assert (study.summary()["failed"] == sum(high)).all() and study.summary()["mean"].notna().all()
    assert f"{sum(high)} failed. Too high a start." in repr(study)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replications": 0}, "whole number"),
        ({"seed": -1}, "seed must be"),
        ({"executor": "all"}, "executor is"),
        ({"dt": None}, "dt="),
        ({"estimators": ["exact"]}, "must map labels"),
        ({"estimators": {"x": {"metod": "exact"}}}, "Did you mean 'method'"),
        ({"estimators": {"x": {"method": "best"}}}, "best"),
        ({"estimators": {"x": {"fixed": {"sd": 1}}}}, "not a parameter"),
        ({"estimators": {"x": {"values": "rate"}}}, "makes its own data"),
    ],
)
def test_a_bad_design_is_refused_before_the_work(options, message):
    with pytest.raises((symssm.DataError, symssm.ModelError), match=message):
        small_study(**options)


def test_a_checkpoint_is_resumed_and_mended(study, tmp_path, monkeypatch):
    path = tmp_path / "study.jsonl"
    small_study(10, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-30])
    fits, fit = [], symssm.Model.fit
    monkeypatch.setattr(
        symssm.Model, "fit", lambda *given, **options: fits.append(1) or fit(*given, **options)
    )
    for _ in range(2):
        resumed = small_study(checkpoint=path, seed=None)
        assert_frame_equal(resumed.estimates.loc["exact"], study.estimates.loc["free"][:24], check_exact=True)
        assert len(fits) == 24 - 9


@pytest.mark.parametrize("change", [{"seed": 8}, {"n": 999}, {"x0": 1}, {"estimators": ESTIMATORS}])
def test_a_checkpoint_of_another_design_is_refused(tmp_path, change):
    path = tmp_path / "study.jsonl"
    small_study(2, checkpoint=path)
    kept = path.read_bytes()
    with pytest.raises(symssm.DataError, match=f"another design: it differs in {next(iter(change))}"):
        small_study(2, checkpoint=path, **change)
    assert path.read_bytes() == kept


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    (path := tmp_path / "data.csv").write_text("t,y\n")
    with pytest.raises(symssm.DataError, match="not a study's checkpoint"):
        small_study(checkpoint=path)
    assert path.read_text() == "t,y\n"


def wait_for_lines(path, count, process=None):
    deadline = time.monotonic() + 120
    while not path.exists() or path.read_bytes().count(b"\n") < count:
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.02)


@pytest.mark.skipif(os.name != "posix", reason="sends signals to a process group")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_command_goes_on_where_it_stopped(study, tmp_path, stop):
    path = tmp_path / "study.jsonl"
    command = [sys.executable, "-m", "symssm", *COMMAND, "-r", "1e6", "--workers", "2", "--checkpoint", path]

    def in_the_foreground():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=in_the_foreground
    ) as process:
        try:
            wait_for_lines(path, 10, process)
        finally:
            (os.killpg if stop == "SIGINT" else os.kill)(process.pid, getattr(signal, stop))
        errors = process.communicate(timeout=60)[1]  # ends only once the workers have gone too
    if stop == "SIGINT":
        assert process.returncode == 130 and "run the study again" in errors and "Traceback" not in errors
    resumed = small_study(200, checkpoint=path)
    assert_frame_equal(resumed.estimates.loc["exact"], study.estimates.loc["free"], check_exact=True)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_worker_killed_in_the_middle_changes_nothing(study, tmp_path):
    path, expected = tmp_path / "study.jsonl", study.estimates.loc["free"]
    private = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **private) as cluster, Client(cluster) as client:
        victim = next(iter(cluster.workers.values())).pid
        finished = []

        def kill():
            wait_for_lines(path, 10)
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
            finished.append(path.read_bytes().count(b"\n"))

        (killer := threading.Thread(target=kill)).start()
        found = small_study(200, executor=client, checkpoint=path)
        killer.join()
        result = CliRunner().invoke(
            main, [*COMMAND, "-r", "8", "--json", "--scheduler", cluster.scheduler_address]
        )
    assert finished[0] < 200
    assert_frame_equal(found.estimates.loc["exact"], expected, check_exact=True)
    assert json.loads(result.stdout)["summary"]["exact"]["a"]["mean"] == expected["a"].to_numpy()[:8].mean()


def test_only_a_few_batches_are_in_memory():
    made, kept, ahead = [], [], []

    def items():
        for number in range(400):
            made.append(number)
            ahead.append(len(made) - len(kept))
            yield number, 0.1 if number < 16 else 0

    with ThreadPoolExecutor(2) as threads:
        run(time.sleep, items(), 400, threads, kept.extend)
    assert sorted(number for number, _ in kept) == made and max(ahead[:16]) <= 16


def test_a_fractional_study():
    truth = {"kappa": 2.0, "theta": 0.04, "sigma": 0.1}
    estimators = {"trapezoid": {"method": "trapezoid"}}
    summary = symssm.study(RATE, truth, 500, 0.02, 40, estimators, x0=0.04, seed=1, executor=1).summary()
    row = summary.loc["trapezoid", "sigma"]
    assert abs(row["bias"]) < 3 * row["bias_mc"] and row["stderr"] == pytest.approx(
        0.1 / np.sqrt(1000), rel=0.05
    )


def test_each_series_gets_its_own_fit():
    sizes = {"long": 400, "single": 0, "short": 150}
    parts = {
        name: OU.simulate(TRUTH, times=np.arange(n + 1) / 4, seed=n).assign(id=name)
        for name, n in sizes.items()
    }
    frame = pd.concat(parts.values()).sort_values("t", kind="stable")
    table = OU.fit_each(frame, series="id", fixed={"s": 0.3})
    assert list(table.index) == list(sizes) and table.index.name == "id"
    for name in "long", "short":
        fit = OU.fit(parts[name], fixed={"s": 0.3})
        assert_allclose(
            table.loc[name, ["a", "b", "b_stderr"]].astype(float), [*fit.params[:2], fit.stderr["b"]]
        )
    assert not table.loc["single", "converged"] and table.loc["single", "message"]
    assert_frame_equal(OU.fit_each(frame, series="id", fixed={"s": 0.3}, executor=2), table, check_exact=True)


def test_the_bootstrap_keeps_the_design_and_the_fixed_values():
    rng = np.random.default_rng(0)
    parts = [OU.simulate(TRUTH, times=np.cumsum(rng.random(400)), seed=k).assign(id=k) for k in range(2)]
    frame = pd.concat(parts, ignore_index=True)
    frame.loc[rng.random(800) < 0.3, "y"] = np.nan
    fit = OU.fit(frame, series="id", fixed={"s": 0.35})
    again = Replicates.of(fit.record).draw(rng)
    assert_array_equal(np.isnan(again.values[:, 0]), frame["y"].isna())
    assert_array_equal(again.times, frame["t"])
    draws = bootstrap(fit.record, 150, seed=1, executor=1)
    assert (draws["s"] == 0.35).all()
    assert_allclose(draws[["a", "b"]].std(), fit.stderr[["a", "b"]], rtol=0.2)


def test_a_bootstrap_of_rates_agrees_with_the_standard_errors():
    model = symssm.load(EXAMPLES / "hidden_ou.toml")
    rates = np.diff(model.simulate({"a": 1, "b": 1, "sigma": 0.2}, n=5000, dt=0.1, seed=2)["Y"]) / 0.1
    fit = model.fit(rates, dt=0.1, values="rate")
    interval = fit.conf_int(0.8, "bootstrap", replications=200, seed=1, executor=1)
    assert_allclose(interval["upper"] - interval["lower"], 2 * 1.2816 * fit.stderr, rtol=0.2)
    assert (abs(interval.mean(axis=1) - fit.params) < 0.6 * fit.stderr).all()


def test_the_bootstrap_starts_diffuse_states_where_the_data_do():
    example = runpy.run_path(str(EXAMPLES / "building.py"))
    fit = example["fit"]
    again = Replicates.of(fit.record).draw(np.random.default_rng(0))
    assert abs(again.values[:, 0] - example["log"]["indoor"]).max() < 4


def test_resampled_increments_take_each_input_over_the_step_before_it():
    model = symssm.loads('equations = "dX = k*u*dt + b*dW"\ninputs = ["u"]\nhold = "linear"')
    rng = np.random.default_rng(0)
    u = rng.standard_normal(50)
    fit = model.fit({"X": 2 * u + 1e-3 * rng.standard_normal(50), "u": u}, dt=0.5, values="rate")
    assert_allclose(Replicates.of(fit.record).draw(rng).values[1:, 0], u, atol=5e-3)


def test_a_fractional_bootstrap_starts_from_the_first_level():
    path = RATE.simulate({"kappa": 2.0, "theta": 0.04, "sigma": 0.1}, n=500, dt=0.02, x0=0.09, seed=1)
    fit = RATE.fit(path, method="trapezoid")
    assert Replicates.of(fit.record).draw(np.random.default_rng(0)).values[0, 0] == 0.09
    assert bootstrap(fit.record, 60, seed=1, executor=1)["sigma"].std() == pytest.approx(
        fit.stderr["sigma"], rel=0.3
    )
