"""Executors, threads, interruptions, logs, checkpoints of other versions, and the package itself."""

import ast
import importlib.metadata
import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from common import EXAMPLES
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

import symssm
from symssm.families.fractional import toeplitz
from symssm.studies import running
from symssm.support import progress, threads

ROOT = EXAMPLES.parent
LOCAL = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    "dashboard_address": "127.0.0.1:0",
    "protocol": "tcp",
    "processes": False,
}


def slow_process_id(_):
    time.sleep(0.02)
    return os.getpid()


def stays_in_its_process(executor=None):
    """Whether work that would repay a pool ran here."""
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "POOL_SECONDS", 0.01)
        patch.setattr(running, "_cores", lambda: 2)
        running.run(slow_process_id, enumerate(range(8)), 8, executor, found.update)
    return found == dict.fromkeys(range(8), os.getpid())


def test_a_worker_of_multiprocessing_does_the_work_itself():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(stays_in_its_process, [None, 2]) == [True, True]


def test_a_cluster_without_workers_says_so_and_its_worker_starts_no_pool(monkeypatch):
    said, found = [], {}
    monkeypatch.setattr(progress, "PATIENCE", 0.1)
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOCAL) as cluster, Client(cluster) as client:
        monkeypatch.setattr(progress, "notice", lambda text: (said.append(text), cluster.scale(1)))
        (rescue := threading.Timer(20, cluster.scale, [1])).start()
        running.run(abs, enumerate([-1, -2]), 2, client, found.update)
        rescue.cancel()
        assert found == {0: 1, 1: 2} and "no workers" in said[0]
        assert client.submit(stays_in_its_process).result()


def test_overlapping_studies_restore_the_threads_of_linear_algebra():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first_in, second_in, first_out, seen = threading.Event(), threading.Event(), threading.Event(), []

    def study(entered, awaited):
        def job(_):
            entered.set()
            assert awaited.wait(30)
            return counts()

        running.run(job, [(0, None)], 1, 1, seen.extend)

    def apart(call):  # the thread that sets a limit controls it for as long as it lives
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call).result()

    two = apart(lambda: threadpool_limits(2))
    try:
        with ThreadPoolExecutor(2) as pool:
            before, first = counts(), pool.submit(study, first_in, second_in)
            first_in.wait(30)
            second = pool.submit(study, second_in, first_out)
            first.result()
            first_out.set()
            second.result()
            assert seen == [(0, {1})] * 2 and counts() == before
    finally:
        apart(two.restore_original_limits)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a thread")
def test_ctrl_c_stops_running_threads_and_starts_no_more(monkeypatch):
    monkeypatch.setenv("SYMSSM_THREADS", "2")
    begun, ended, both, alive = [], [], threading.Barrier(2), threading.active_count()

    def item(number):
        begun.append(number)
        if both.wait(30) == 0:
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            time.sleep(0.01)
            threads.stop_if_abandoned()
        ended.append(number)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threads.each(item, range(6))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sorted(begun) == [0, 1] and not ended and threading.active_count() <= alive


def test_a_long_fractional_pass_returns_to_python_on_the_way(monkeypatch):
    covariance = toeplitz.Toeplitz(np.array([300, 200, 40]), 0.3)
    rows, sweep, sizes = np.random.default_rng(0).normal(size=(5, 540)), toeplitz.sweep, []
    whole = covariance.whiten(rows), covariance.solve(rows)
    monkeypatch.setattr(toeplitz, "_AT_ONCE", 650)
    monkeypatch.setattr(toeplitz, "sweep", lambda *given: (sizes.append(given[3][:, 1].sum()), sweep(*given)))
    np.testing.assert_array_equal((covariance.whiten(rows), covariance.solve(rows)), whole)
    assert max(sizes) <= 650


def test_a_log_gets_plain_lines_of_progress(monkeypatch, capsys):
    monkeypatch.setenv("SYMSSM_QUIET", "0")
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.0)
    with progress.bar("fitting", 2) as bar:
        for _ in range(2):
            assert list(progress.watched(range(3), "starts")) == [0, 1, 2]
            bar.update()
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert all(re.fullmatch(r"symssm: (fitting|starts): [ -~]+", line) for line in lines)
    assert "2/2" in lines[-1] and any("starts" in line for line in lines)


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe in another way")
@pytest.mark.parametrize("line", ["--help", "simulate noisy_ou.toml -p a=1,b=1,s=1 --n 9 --dt 1"])
def test_a_closed_pipe_has_a_status_of_its_own(line):
    reader, writer = os.pipe()
    os.close(reader)
    command, quiet = [sys.executable, "-m", "symssm", *line.split()], {**os.environ, "SYMSSM_QUIET": "1"}
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=EXAMPLES, env=quiet)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


def small_study(model, replications, path):
    estimators = {"free": {}, "wrong s": {"fixed": {"s": 0.1}}}
    truth, design = {"a": 0.5, "b": 1.0, "s": 0.3}, {"n": 1000, "dt": 0.25, "seed": 7, "executor": 1}
    return symssm.study(
        model, truth, **design, replications=replications, estimators=estimators, checkpoint=path
    )


def test_a_version_1_checkpoint_opens_whole_but_is_not_extended(noisy_ou, tmp_path):
    path = Path(shutil.copy(ROOT / "tests" / "saved" / "checkpoint-v1.jsonl", tmp_path))
    text = path.read_text()
    stored = dict(map(json.loads, text.splitlines()[1:]))
    found = small_study(noisy_ou, len(stored), path).estimates
    for number, (_, (estimates, errors, _, _, loglik, *_)) in stored.items():
        row = found.loc["wrong s", number]
        assert row[["a", "b", "s", "b_stderr", "loglik"]].tolist() == [*estimates, errors[1], loglik]
    with pytest.raises(symssm.DataError, match=f"begun by symssm 0.1.0.*Ask for {len(stored)} replications"):
        small_study(noisy_ou, 5, path)
    assert path.read_text() == text


def test_only_the_version_that_began_a_checkpoint_adds_to_it(noisy_ou, tmp_path):
    small_study(noisy_ou, 1, path := tmp_path / "study.jsonl")
    header, record = path.read_text().splitlines()
    versions = json.loads(header)["versions"]
    assert versions["symssm"] == symssm.__version__ and versions["numpy"] == np.__version__
    path.write_text(header.replace(f'"{np.__version__}"', '"1.0"') + "\n" + record)
    assert len(small_study(noisy_ou, 2, path).estimates) == 4
    older = header.replace(f'"symssm": "{symssm.__version__}"', '"symssm": "0.0.7"')
    path.write_text(older + "\n" + record)
    with pytest.raises(symssm.DataError, match="begun by symssm 0.0.7"):
        small_study(noisy_ou, 2, path)
    path.write_text(older)  # with no results to mix
    assert len(small_study(noisy_ou, 1, path).estimates) == 2


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + [
        each for name in ("plot", "excel", "parquet", "dask", "arviz") for each in extras[name]
    ]
    imported = set()
    for path in (ROOT / "symssm").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    homes = importlib.metadata.packages_distributions()
    needed = {
        homes[name][0].lower().replace("_", "-")
        for name in imported - sys.stdlib_module_names
        if "symssm" not in name
    }
    assert needed <= {re.match(r"[\w-]+", each)[0] for each in wanted}


def test_the_source_distribution_holds_what_the_tests_need(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")
    )
    folders = "symssm", "templates", "tests", "examples", "generated", "docs", "benchmarks"
    needed = {
        path.relative_to(source).as_posix() for name in folders for path in (source / name).rglob("*.*")
    }
    build = "from setuptools import build_meta; build_meta.build_sdist('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with tarfile.open(tmp_path / f"symssm-{symssm.__version__}.tar.gz") as archive:
        assert needed <= {name.partition("/")[2] for name in archive.getnames()}
