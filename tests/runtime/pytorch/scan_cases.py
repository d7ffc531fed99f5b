"""The cases for ops/scans.def. See FAMILIES in cases.py."""

FAMILIES = {}
