"""docs/environment.md lists the variables that the product reads or sets, and no others."""

import re

from workers import ROOT

PAGE = ROOT / "docs" / "environment.md"
NAME = r"[A-Z][A-Z0-9_]{2,}"
QUOTED = rf'"({NAME})"'
ACCESS = r"(?:getenv\(|setenv\(|os\.environ(?:\.get\(|\[))\s*"


def variables_in(source):
    """A name may reach getenv through a helper, a macro or an array, so four rules are needed."""
    found = re.findall(ACCESS + QUOTED, source)
    found += re.findall(r'"(WICK_[A-Z0-9_]+)"', source)
    for items in re.findall(r"variables\[\w*\] = \{(.*?)\}", source, re.DOTALL):
        found += re.findall(QUOTED, items)
    if re.search(ACCESS + "[a-z]", source):  # A helper, whose callers give it the name first.
        found += re.findall(r"\(" + QUOTED, source)
    return set(found)


def in_the_product():
    unit = (ROOT / "packaging" / "wick.service").read_text()
    found = set(re.findall(rf"\$\{{?({NAME})", unit))
    for folder in ("src", "python/wick", "include"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".c", ".h", ".def", ".py"):
                found |= variables_in(path.read_text())
    return found


def listed_in(page):
    """The names that begin the rows of its tables."""
    cells = re.findall(r"^\| (`[^|\n]*)\|", page.read_text(), re.MULTILINE)
    return re.findall(rf"`({NAME})(?:=\w*)?`", " ".join(cells))


def test_every_variable_is_listed():
    assert in_the_product() - set(listed_in(PAGE)) == set()


def test_every_listed_variable_is_used():
    assert set(listed_in(PAGE)) - in_the_product() == set()


def test_no_other_page_keeps_a_list():
    others = {*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")} - {PAGE}
    repeated = {page.name: set(listed_in(page)) & set(listed_in(PAGE)) for page in others}
    assert {name: found for name, found in repeated.items() if found} == {}


def test_each_way_to_name_a_variable_is_seen():
    source = """
        #define SETTING "WICK_BY_MACRO"
        const char *const shared_variables[] = {"IN_ARRAY",
                                                "ALSO_IN_ARRAY"};
        const char *setting(const char *name) { return secure_getenv(name); }
        void f(void) { getenv("DIRECT"), setting("BY_HELPER"), option('o', "FILE"); }
        os.environ.get("FROM_PYTHON")
    """
    wanted = "WICK_BY_MACRO IN_ARRAY ALSO_IN_ARRAY DIRECT BY_HELPER FROM_PYTHON"
    assert variables_in(source) == set(wanted.split())
