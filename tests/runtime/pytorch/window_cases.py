"""The cases for ops/windows.def. See FAMILIES in cases.py."""

FAMILIES = {}
