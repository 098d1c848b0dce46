"""The cache is never stale, is safe across processes, and mends itself."""

import errno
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
from symssm.support import storage

MODEL = 'equations = """\ndX = -{}*a*X*dt + b*dW\ny ~ Normal(X, 0.3)\n"""\n'
QUICK = "*._growth*.nbc"  # a kernel that takes little time to compile again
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
    """A cache that four processes filled at once, after one was killed while it compiled."""
    root = tmp_path_factory.mktemp("filled")
    (root / "model.toml").write_text(MODEL.format(1))
    victim = launch(root / "cache", root / "model.toml")
    while "compiling" not in victim.stderr.readline() and victim.poll() is None:
        time.sleep(0.01)
    victim.kill()
    victim.communicate()
    crowd = [launch(root / "cache", root / "model.toml") for _ in range(4)]
    assert [finish(process)[0] for process in crowd] == [expected[1]] * 4
    return root


@pytest.fixture
def warm(filled, tmp_path):
    shutil.copytree(filled, tmp_path, dirs_exist_ok=True)
    return tmp_path / "cache", tmp_path / "model.toml"


def test_a_likelihood_alone_builds_no_adjoint_and_new_start_values_derive_nothing(warm, expected):
    folder, model = warm
    assert [path.name.split(".")[0] for path in folder.rglob("*_rows*.nbc")] == ["kalman"]
    model.write_text(MODEL.format(1) + "[parameters]\na = { start = 3 }\nb = {}\n")
    assert finish(launch(*warm)) == (expected[1], False, False)


def test_an_edited_model_is_not_stale_and_compiles_nothing(warm, expected):
    warm[1].write_text(MODEL.format(2) + "[parameters]\na = { min = 0.1 }\nb = {}\n")
    assert finish(launch(*warm)) == (expected[2], True, False)


def test_an_edited_template_is_not_stale(warm, expected, tmp_path):
    edited = tmp_path / "edited" / "symssm_templates"
    shutil.copytree(Path(symssm_templates.__file__).parent, edited)
    template = edited / "linear.py.j2"
    template.write_text(
        template.read_text().replace("return drift, diffusion", "return 2 * drift, diffusion")
    )
    assert finish(launch(*warm, PYTHONPATH=str(edited.parent)))[0] == expected[2]


def test_truncated_files_are_mended(warm, expected):
    for pattern in "symssm_*.py", "*.json", QUICK:
        for path in (paths := list(warm[0].rglob(pattern))):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert paths
    assert finish(launch(*warm)) == (expected[1], True, True)
    assert finish(launch(*warm)) == (expected[1], False, False)


def test_a_zeroed_block_of_machine_code_is_never_run(warm, expected):
    for path in (paths := list(warm[0].rglob(QUICK))):
        content = bytearray(path.read_bytes())
        code = content.index(b"\x7fELF") + 64 if b"\x7fELF" in content else len(content) // 4
        content[code : code + 512] = bytes(512)
        path.write_bytes(content)
    assert paths
    assert finish(launch(*warm)) == (expected[1], False, True)
    assert finish(launch(*warm)) == (expected[1], False, False)


def test_a_cache_that_cannot_be_written_is_done_without_and_so_is_the_switch_of_numba(warm, expected):
    _, model = warm
    assert finish(launch(model / "not a folder", model, NUMBA_DISABLE_JIT="1"))[0] == expected[1]


def test_a_warm_cache_is_read_without_writing_or_locking(warm, expected):
    refusal = """
import os, sys
def refuse(event, arguments):  # permissions would not bind the superuser
    opened = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    changed = opened or event in ("os.mkdir", "os.rename", "os.remove")
    if event == "fcntl.flock" or changed and os.environ["SYMSSM_CACHE_DIR"] in str(arguments[0]):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
    assert finish(launch(*warm, script=refusal + LOGLIK)) == (expected[1], False, False)


@pytest.fixture
def slot(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMSSM_CACHE_DIR", str(tmp_path))
    return storage.Slot("models/entry", "name", ".json")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EAGAIN])
def test_a_file_system_without_locks_is_used_without_them(slot, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waited for a lock."))
    with slot.locked():
        slot.write(b"1")
    assert slot.read().content == b"1" and slot.read().path.is_relative_to(cache.folder())


def test_a_lock_is_waited_for_but_not_for_ever(slot, monkeypatch):
    monkeypatch.setattr(storage, "PATIENCE", 0.3)
    with slot.locked():
        began = time.monotonic()
        with slot.locked():
            assert time.monotonic() - began >= 0.3


def test_processors_of_different_widths_can_share_generic_code(tmp_path):
    (script := tmp_path / "width.py").write_text("""
import json, sys
from numba.core import codegen
codegen.get_host_cpu_features = lambda: sys.argv[1]
from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import LANES
print(json.dumps([kernel(lambda: LANES)() == LANES]))
""")
    runner = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    for features, compiled in ("+avx512f", True), ("+avx2", False):
        found = finish(launch(tmp_path, features, script=runner, NUMBA_CPU_NAME="generic"))
        assert found == (True, compiled)


WAYS = {  # of importing a helper, and then of calling it
    "relative": ("from .relative import term as a", "a"),
    "sibling": ("from . import (\n    empty,  # (a remark)\n    sibling as b,\n)", "b.term"),
    "parent": ("from ..toy.parent import \\\n    term as c", "c"),
    "dotted": ("import math, symssm.toy.dotted as d", "d.term"),
    "exported": ("from symssm.toy import e", "e"),
    "hidden": ("from symssm.toy import shadow", "shadow"),
}


@pytest.fixture
def copied(tmp_path):
    """A copy of the package to edit, and the environment in which it is the one imported."""
    for package in symssm, symssm_templates:
        shutil.copytree(Path(package.__file__).parent, tmp_path / "copy" / package.__name__)
    return tmp_path / "copy" / "symssm", {"PYTHONPATH": str(tmp_path / "copy"), "PYTHONSAFEPATH": "1"}


def test_an_edited_helper_makes_new_machine_code_however_it_is_imported(copied, tmp_path):
    package, environment = copied
    (toy := package / "toy").mkdir()
    (toy / "__init__.py").write_text("from .exported import term as e\nfrom .hidden import term as shadow\n")
    for name in "empty", "shadow", "unused":
        (toy / f"{name}.py").write_text("")
    head = "from symssm.compiled.kernel import helper, kernel\n"
    for way, (statement, call) in WAYS.items():
        (toy / f"by_{way}.py").write_text(f"{head}{statement}\n@kernel\ndef run(): return {call}()\n")
    script = f"""
import importlib, json
print(json.dumps([[importlib.import_module("symssm.toy.by_" + way).run() for way in {[*WAYS]}]]))
"""

    def results(value, *edited):
        for way in edited:
            (toy / f"{way}.py").write_text(f"{head}@helper\ndef term(): return {value}\n")
        return finish(launch(tmp_path / "cache", script=script, **environment))

    assert results(1, *WAYS) == ([1] * 6, True)
    assert results(20, "unused") == ([1] * 6, False)
    assert results(20, "relative", "sibling", "parent", "dotted") == ([20] * 4 + [1] * 2, True)
    assert results(300, "exported", "hidden") == ([20] * 4 + [300] * 2, True)


def test_the_generator_is_followed_into_any_folder(warm, copied):
    package, environment = copied
    (package / "elsewhere").mkdir()
    with (package / "families" / "linear" / "generator.py").open("a") as generator:
        generator.write("\nfrom ...elsewhere.note import NOTE\nplain = source\n")
        generator.write("def source(spec): return plain(spec) + f'NOTE = {NOTE}'\n")
    script = "import sys, symssm.cache; print([symssm.cache.module(symssm.load(sys.argv[1]).spec).NOTE])"
    for note in 1, 20:
        (package / "elsewhere" / "note.py").write_text(f"NOTE = {note}")
        assert finish(launch(*warm, script=script, **environment))[0] == note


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
