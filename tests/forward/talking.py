"""Talking to memory_guest.py, line by line."""

import ast
import re
import sys

from doubles import HERE
from workers import PATIENCE, until

COMMAND = [sys.executable, "-S", HERE / "memory_guest.py"]
MIB, OUT_OF_MEMORY = 1 << 20, 2
SCARCE = ["--total-memory", "20M", "--idle-after", "0.1"]


class Guest:
    def __init__(self, process):
        self.process = process

    def begin(self, line):
        print(line, file=self.process.stdin)

    def answer(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return ast.literal_eval(line)

    def __call__(self, line):
        self.begin(line)
        return self.answer()

    def do(self, *lines):
        """None of them may fail."""
        assert [self(line) for line in lines] == [None] * len(lines)
        return self

    def said(self):
        return self.process.stderr.readline()

    def end(self):
        assert self.process.communicate(timeout=PATIENCE) and self.process.returncode == 0


def await_idle(worker, count=1):
    until(lambda: worker.info().count("idle for") == count)


def parked(worker):
    """The MiB of each guest that has any parked, the first to arrive first."""
    found = re.findall(r"([\d.]+) MB of it parked", worker.info())
    return [round(float(each) * 1e6 / MIB) for each in found]
