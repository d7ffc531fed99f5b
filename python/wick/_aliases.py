"""Which values of a graph may be one tensor, or share memory, as they would in eager PyTorch."""

from collections.abc import Iterator, Sequence

from ._values import Graph, Node

# By operator, what its result is to its first operand.
MAY_BE_SAME = {"to", "type_as", "contiguous", "positive", "conj", "real", "flatten"}
RESHAPES = {"reshape", "reshape_as", "flatten"}  # A view if the strides allow, or else a copy.
WHOLE_VIEWS = {"detach", "view", "squeeze", "unsqueeze", "permute", "transpose", "t"}
_SPLITS = {"chunk", "split", "unbind"}
# These leave elements out, or repeat them.
_PARTIAL_VIEWS = {"expand", "expand_as", "slice", "narrow", "select", "getitem", "subscript"}
_PARTIAL_VIEWS |= _SPLITS
VIEWS = WHOLE_VIEWS | _PARTIAL_VIEWS
MAY_SHARE = MAY_BE_SAME | RESHAPES | VIEWS

_MAY_GIVE_LISTS = ("size", "max", "min", "var_mean", "nll_loss_forward")


def _operator(node: Node) -> str:
    return str(node[1]) if node[0] == "op" else ""


def _may_be_list(nodes: Sequence[Node], index: int) -> bool:
    kind, _, operands = nodes[index]
    name = _operator(nodes[index])
    if name == "subscript":
        return _may_be_list(nodes, operands[0])
    return kind == "list" or name in _SPLITS or name in _MAY_GIVE_LISTS or "native_" in name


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
    return any(_operator(nodes[i]) in VIEWS - {"detach", "view"} for i in steps)
