"""Which values of a graph may be one tensor, or share memory, as they would in eager PyTorch."""

from collections.abc import Iterator, Sequence

from ._tables import operators_with
from ._values import Graph, Node

MAY_BE_SAME, RESHAPES, VIEWS = map(operators_with, ("MAY_BE_SAME", "RESHAPES", "VIEW"))
MAY_SHARE = MAY_BE_SAME | RESHAPES | VIEWS
_PARTIAL_VIEWS = operators_with("PARTIAL")
_SPLITS = operators_with("VIEW", "GIVES_LIST")
_MAY_GIVE_LISTS = operators_with("GIVES_LIST") | operators_with("MAY_GIVE_LIST")


def _operator(node: Node) -> str:
    return str(node[1]) if node[0] == "op" else ""


def _may_be_list(nodes: Sequence[Node], index: int) -> bool:
    kind, _, operands = nodes[index]
    name = _operator(nodes[index])
    if name == "subscript":
        return _may_be_list(nodes, operands[0])
    return kind == "list" or name in _MAY_GIVE_LISTS


def ancestry(nodes: Sequence[Node], index: int, through: set[str]) -> Iterator[int]:
    """A value, then its first operand for as long as it is an update or one of those operators."""
    yield index
    while (name := _operator(nodes[index])) in through or name.endswith("_"):
        index = nodes[index][2][0]
        if _may_be_list(nodes, index) and _operator(nodes[index]) not in _SPLITS:
            return
        yield index


def root_of(nodes: Sequence[Node], index: int, through: set[str] = MAY_SHARE) -> int:
    *_, root = ancestry(nodes, index, through)
    return root


def bases_of_results(graph: Graph) -> tuple[int, ...]:
    """The values that may own the memory of a result that is only a part of them."""
    nodes, results = graph
    bases: dict[int, None] = {}
    for result in results:
        is_part = False
        for index in ancestry(nodes, result, MAY_SHARE):
            name = _operator(nodes[index])
            may_own = name not in VIEWS or index == root_of(nodes, result)
            if is_part and may_own and name and not name.endswith("_"):
                bases[index] = None
            is_part |= name in _PARTIAL_VIEWS
    return tuple(index for index in bases if index not in results)


def moves_elements(nodes: Sequence[Node], index: int) -> bool:
    """Whether a value is a view that has its base's elements at other indices."""
    steps = ancestry(nodes, index, VIEWS)
    return any(_operator(nodes[i]) in VIEWS - {"alias", "detach", "view"} for i in steps)
