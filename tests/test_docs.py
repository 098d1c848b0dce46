"""The manual's code runs, its links lead somewhere, and the API page matches the package."""

import inspect
import re
from pathlib import Path

import pytest

import symssm

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PYTHON = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON.search(PAGES[page])], ids=lambda p: p.stem)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in PYTHON.finditer(PAGES[page]):
        above = "\n" * PAGES[page].count("\n", 0, block.start(1))  # so that a traceback gives the page's line
        exec(compile(above + block[1], page, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[page], flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def api_section(heading):
    return PAGES[ROOT / "docs" / "api.md"].split(f"## {heading}\n")[1].split("\n## ")[0]


def test_the_api_page_has_every_export():
    page = PAGES[ROOT / "docs" / "api.md"]
    assert [name for name in symssm.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize(
    ("heading", "owner"), [("The package", symssm), ("A model", symssm.LinearModel), ("A fit", symssm.Fit)]
)
def test_the_api_page_gives_the_real_arguments(heading, owner):
    calls = re.findall(r"(?:^\||,) `(\w+)\(([^`]*)\)`(?=,| \|)", api_section(heading), re.MULTILINE)
    assert len(calls) > 5
    for name, written in calls:
        real = [each for each in inspect.signature(getattr(owner, name)).parameters if each != "self"]
        assert written == "..." or re.findall(r"(?:^|, )\**(\w+)", written) == real, name
