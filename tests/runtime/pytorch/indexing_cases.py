"""The cases for ops/indexing.def. See FAMILIES in cases.py."""

FAMILIES = {}
