"""Whatever the manual points to exists, and so does each page that the source points to."""

import re

import pytest
from workers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = ("bench", "cmake", "examples", "include", "packaging", "python", "src", "tests", "tools")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose(page):
    """Without the blocks of code, where `#` starts no title and `[i](x)` is no link."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links(page):
    return re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page))


@each_page
def test_links(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_paths_in_code(page):
    """A module may be named from `src`, as `tools/cli` is. Capitals stand for any name."""
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[a-z\d_./*-]+", page.read_text())
    paths = [path.rstrip("./") for path in paths]
    assert [x for x in paths if not [*ROOT.glob(x), *ROOT.glob(f"src/{x}")]] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_pages_that_the_source_names():
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    for path in files:
        if path.suffix in (".c", ".h", ".def", ".py", ".sh", ".cmake", ".service"):
            for name, anchor in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", path.read_text()):
                assert (ROOT / name).exists(), f"{path} names {name}"
                assert not anchor or anchor in anchors(ROOT / name), f"{path} names #{anchor}"
