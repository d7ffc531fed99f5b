"""Reads slow.txt, and finds the tests that it names."""

from pathlib import Path

import pytest

LIST = Path(__file__).with_name("slow.txt")
# Where conftest.py keeps the name of every test that was collected, whether selected or not.
COLLECTED = pytest.StashKey()


def read(text):
    """Maps each `FILE::FUNCTION` to its cases that stay in the everyday suite."""
    entries = {}
    for line in text.splitlines():
        if line and not line.startswith("#"):
            function, *everyday_cases = line.split(" except ")
            entries.setdefault(function, set()).update(everyday_cases)
    return entries


def split(nodeid):
    """A test's `FILE::FUNCTION`, with no folder so that a file may move, and its `[CASE]`."""
    function, bracket, case = nodeid.partition("[")
    return function.rpartition("/")[2], bracket + case


def is_slow(entries, nodeid):
    function, case = split(nodeid)
    return function in entries and case not in entries[function]


def stale(entries, nodeids):
    """The functions and cases of the list that are not among these tests."""
    present = set()
    for nodeid in nodeids:
        function, case = split(nodeid)
        present |= {function, function + case}
    named = {function + case for function, cases in entries.items() for case in ["", *cases]}
    return sorted(named - present)
