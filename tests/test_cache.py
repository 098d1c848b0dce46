"""The cache is never stale, is safe across processes, and mends itself."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import symssm_templates
from conftest import EXAMPLES

import symssm
from symssm import cache

MODEL = 'equations = """\ndX = -{}*a*X*dt + b*dW\ny ~ Normal(X, 0.3)\n"""\n'
LOGLIK = """
import json, sys, symssm
value = symssm.load(sys.argv[1]).likelihood([0.3, 0.1, -0.4, 0.6], dt=1).loglik([0.5, 1])
print(json.dumps([value, "sympy" in sys.modules]))
"""


def launch(folder, *arguments, script=LOGLIK, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**os.environ, "SYMSSM_CACHE_DIR": str(folder), "SYMSSM_QUIET": "0", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The value, whether sympy was imported, and whether anything was compiled."""
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return *json.loads(out), "compiling" in err


@pytest.fixture(scope="module")
def expected(noisy_ou):
    likelihood = noisy_ou.likelihood([0.3, 0.1, -0.4, 0.6], dt=1)
    return {factor: pytest.approx(likelihood.loglik([0.5 * factor, 1, 0.3]), rel=1e-13) for factor in (1, 2)}


@pytest.fixture(scope="module")
def filled(tmp_path_factory, expected):
    """A cache that eight processes filled at once, after one was killed while it compiled."""
    root = tmp_path_factory.mktemp("filled")
    (root / "model.toml").write_text(MODEL.format(1))
    victim = launch(root / "cache", root / "model.toml")
    while "compiling" not in victim.stderr.readline() and victim.poll() is None:
        time.sleep(0.01)
    victim.kill()
    victim.communicate()
    crowd = [launch(root / "cache", root / "model.toml") for _ in range(8)]
    assert [finish(process)[0] for process in crowd] == [expected[1]] * 8
    return root


@pytest.fixture
def warm(filled, tmp_path):
    shutil.copytree(filled, tmp_path, dirs_exist_ok=True)
    return tmp_path / "cache", tmp_path / "model.toml"


def test_a_likelihood_alone_builds_no_hessian_and_new_start_values_compile_nothing(warm, expected):
    folder, model = warm
    assert list(folder.rglob("*.loglik*.nbc")) and not list(folder.rglob("*hessian*"))
    model.write_text(MODEL.format(1) + "[parameters]\na = { start = 3 }\nb = {}\n")
    assert finish(launch(*warm)) == (expected[1], False, False)


def test_an_edited_model_is_not_stale(warm, expected):
    warm[1].write_text(MODEL.format(2))
    assert finish(launch(*warm))[0] == expected[2]


def test_an_edited_template_is_not_stale(warm, expected, tmp_path):
    edited = tmp_path / "edited" / "symssm_templates"
    shutil.copytree(Path(symssm_templates.__file__).parent, edited)
    template = edited / "linear.py.j2"
    template.write_text(
        template.read_text().replace("return drift, diffusion", "return 2 * drift, diffusion")
    )
    assert finish(launch(*warm, PYTHONPATH=str(edited.parent)))[0] == expected[2]


def test_truncated_files_are_mended(warm, expected):
    for pattern in "symssm_*.py", "*.json", "*.coefficients*.nbi", "*.loglik*.nbc":
        for path in (paths := list(warm[0].rglob(pattern))):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert paths
    assert finish(launch(*warm)) == (expected[1], True, True)
    assert finish(launch(*warm)) == (expected[1], False, False)


def test_a_cache_that_cannot_be_written_is_done_without(warm, expected):
    _, model = warm
    assert finish(launch(model / "not a folder", model))[0] == expected[1]


def test_a_warm_fit_by_the_command_imports_no_sympy(noisy_ou, tmp_path):
    data = tmp_path / "data.csv"
    noisy_ou.simulate({"a": 0.5, "b": 1, "s": 0.3}, n=200, dt=0.5, seed=0).to_csv(data, index=False)
    noisy_ou.fit(data)
    script = """
import sys
from symssm.cli import main
try:
    main()
finally:
    print(sorted({"sympy", "jinja2", "scipy.stats", "scipy.optimize", "matplotlib"} & sys.modules.keys()))
"""
    process = launch(cache.folder(), "fit", EXAMPLES / "noisy_ou.toml", data, script=script)
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    assert "log-likelihood" in out and out.splitlines()[-1] == "[]"


def test_clearing_leaves_other_files_alone(warm, monkeypatch):
    folder, _ = warm
    (folder / "models" / "mine.toml").write_text("kept")
    monkeypatch.setenv("SYMSSM_CACHE_DIR", str(folder))
    assert len(cache.entries()) == 1
    cache.clear()
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["mine.toml"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_committed_modules_are_current(path, tmp_path):
    written = symssm.load(path).generate(tmp_path)
    committed = EXAMPLES.parent / "generated" / written.name
    assert committed.read_text("utf-8") == written.read_text("utf-8"), (
        f"run: symssm generate {path} generated"
    )


def test_generating_never_overwrites_a_file_of_the_user(hidden_ou, tmp_path):
    (tmp_path / "hidden_ou.py").write_text("mine")
    with pytest.raises(FileExistsError):
        hidden_ou.generate(tmp_path)
