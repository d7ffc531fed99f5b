"""slow.txt, which keeps tests out of the everyday suite."""

import pytest
import slow_list

ENTRIES = slow_list.read("""
# A comment.
test_a.py::test_whole
test_a.py::test_some except [cpu-1] except [a/b [c]]
""")


def test_the_list_names_only_tests_that_exist(pytestconfig):
    names_files = pytestconfig.args_source != pytest.Config.ArgsSource.TESTPATHS
    if names_files or pytestconfig.getoption("--last-failed"):
        pytest.skip("only some files were collected")
    entries = slow_list.read(slow_list.LIST.read_text())
    assert slow_list.stale(entries, pytestconfig.stash[slow_list.COLLECTED]) == []


def test_only_what_is_listed_is_slow():
    slow = ["test_whole", "test_whole[cpu-1]", "test_some[cpu-2]"]
    everyday = ["test_new", "test_whole_again", "test_some[cpu-1]", "test_some[a/b [c]]"]
    found = [x for x in slow + everyday if slow_list.is_slow(ENTRIES, f"tests/x/test_a.py::{x}")]
    assert found == slow
    assert not slow_list.is_slow(ENTRIES, "tests/x/test_b.py::test_whole")


def test_a_function_or_a_case_that_has_gone_is_stale():
    assert slow_list.stale(ENTRIES, ["tests/x/test_a.py::test_some[cpu-1]"]) == [
        "test_a.py::test_some[a/b [c]]",
        "test_a.py::test_whole",
    ]
