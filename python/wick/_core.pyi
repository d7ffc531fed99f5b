from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Self, final

from ._values import Graph

VERSION: str
# By name or alias: the name, the signature, the traits' bits, and the parameter that names axes.
OPERATORS: dict[str, tuple[str, str, int, str | None]]
TRAITS: dict[str, int]
MOST_COMPARED_POSITIONS: int  # A scatter with no more may need no sort.
# Rows of spellings.def, by what PyTorch or NumPy says: wick's name, and the third column.
KEYWORDS: dict[str, tuple[str, None]]
ATTRIBUTES: dict[str, tuple[str, str]]
NUMPY_NAMES: dict[str, tuple[str, None]]
WRITTEN_CALLS: dict[str, tuple[str, str | None]]
DTYPE_TRAITS: dict[str, tuple[int, int, str | None]]  # The kind, the size and the method to cast.
DTYPES: dict[str, int]  # By name: the number that stands for it in a graph.

@final
class Function:
    """A graph, or its text. `combine` all-reduces a tensor in place: see wick_combiner.

    A group of torch.compile's has `examples`, of its inputs and then its results. Each is a number,
    or a tensor's place, dtype, sizes and strides. It lays its results out as those are, and none of
    PyTorch's modes sees it run. With a text, they are ().

    `tracked` is the indices of the inputs that a gradient would flow from.
    """

    def __new__(
        cls,
        source: bytes | Graph,
        combine: Callable[[Any, int], object] | None = None,
        examples: tuple[Any, ...] = ...,
        /,
    ) -> Function: ...
    def run(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> Any:
        """Gives a tuple of the results. If the call has a `key`, it gives that and runs nothing."""
    def key(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> bytes | None:
        """None unless the call needs gradients. Calls with equal keys have equal `values`."""
    def compile(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> None:
        """Makes the kernels for a call on single tensors, whose elements it does not read."""
    def values(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> list[Any]:
        """For each position: what each node is, and each result's layout. See _gradients/facts.py.

        Positions that have one plan share one object.
        """
    def run_over(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> tuple[Any, ...]:
        """As `run`, but it may write results over the inputs that `prepare` took."""
    def check(self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /) -> list[bool]:
        """Raises what `run` would. Gives whether each input is written."""
    def infer(
        self, inputs: tuple[Any, ...], tracked: tuple[int, ...], /
    ) -> tuple[list[tuple[str, tuple[int, ...]]], list[bool], list[tuple[int, ...]]]:
        """Each result's dtype and shape, whether they depend on each input's value, and strides."""
    def probe(
        self, inputs: tuple[Any, ...], place: tuple[int], /
    ) -> tuple[list[tuple[str, tuple[int, ...]]], bool]:
        """Each result's dtype and shape, and whether anything is reduced, folded or scanned.

        A place is a GPU's number, or -1 for the CPU. `inputs` are the examples of the inputs.
        """
    def estimate(self, inputs: tuple[Any, ...], place: tuple[int], /) -> tuple[int, int]:
        """The stages of such a call's plan, and the bytes that its tasks read and write."""
    def prepare(self, inputs: tuple[Any, ...], place: tuple[int, ...], /) -> list[int]:
        """Compiles the kernels for such a call, while other threads run.

        After the place come the indices of inputs that results may be written over. It gives those
        that it takes, for which that needs no further work or memory.

        Later calls with no tensor that names a device run at this place.
        """
    def declare_sharing(
        self,
        bases: tuple[int, ...],
        origins: tuple[int, ...],
        unversioned: tuple[int, ...],
        /,
    ) -> None:
        """Makes calls share memory as eager's do. It comes before the first, and after `nodes`.

        `bases` are nodes that are stored wherever a result is a view of one. `origins` has for each
        result, then each base, the earliest node that it may be the very tensor of. The inputs in
        `unversioned` keep their version when they are written.
        """
    def nodes(self) -> Graph: ...

@final
class Program:
    """Steps over numbered slots, of which the inputs are the first. Place `~i` is constant `i`.

    A step is a function, its operands' places, the place of its keywords or of None, its results'
    slots, whether those are items of what it gives, a kernel, and the slots to free afterwards.
    The functions `list` and `tuple` gather their operands.

    A kernel is None, or is tried before the function: a group's `run`, its `run_over`, a test for
    other holders of a tensor's memory, and the slots that must pass it to be written over.
    """

    def __new__(
        cls,
        steps: tuple[Any, ...],
        constants: tuple[Any, ...],
        input_count: int,
        slot_count: int,
        output: int,
        /,
    ) -> Self: ...
    def __call__(self, inputs: list[Any], /) -> Any:
        """It empties the list."""

class View:
    """Makes a view of a tensor, whose layout depends only on the tensor's and on some integers.

    A subclass has two methods, which take the same operands. `make` gives the view. `find_layout`
    gives its shape, its strides and its offset from the tensor's, which are remembered.
    """

    def __call__(self, tensor: Any, /, *numbers: int) -> Any: ...

class Remote:
    """A tensor on a worker. Its results and views are of its own class."""

    def _layout(self) -> tuple[str, tuple[int, ...], tuple[int, ...], Any]:
        """Its dtype, shape, strides and connection."""
    def _fetch(self, host: Any, /) -> Any:
        """Fills a tensor or an array of the same layout, and gives that."""

class Connection:
    def __new__(cls, address: str, program: str | None = None, /) -> Self:
        """`program` is the path of `wick`, which can tell the worker if this process is killed."""
    def close(self) -> None:
        """The worker frees its tensors, and drops any work that is still queued."""
    def synchronize(self) -> None:
        """Waits for all calls so far, and raises the first error among them."""
    def _names(self) -> tuple[str, str]: ...
    def _put(self, kind: type[Remote], dense: Any, /) -> Remote: ...

@final
class Profile:
    def __new__(cls, cpu: bool, cuda: bool, /) -> Profile: ...
    def stop(
        self,
    ) -> tuple[str, list[tuple[tuple[str, str, str, int, int, float, float], str]], list[str]]:
        """The summary, the rows with their kernels, and the warnings."""
    def write(self, path: str | PathLike[str], /) -> None: ...

KEPT_ALIGNMENT: int

def hash_layouts(inputs: list[Any], indices: tuple[int, ...], gpu: int, /) -> int | None:
    """Of those inputs' layouts and numbers. None if a capture on that GPU cannot take one."""

def addresses_of(inputs: list[Any], gpu: int, /) -> tuple[int, ...] | None:
    """0 for all but a tensor on the GPU. None as for `hash_layouts`."""

def replay_stream(gpu: int, /) -> int | None:
    """The current stream. None if the call is being captured, traced or profiled by wick."""

@final
class CapturedGraph:
    def declare(
        self,
        inputs: list[Any],
        facts: list[tuple[int, int, bool]],
        results: list[tuple[int, int]],
        /,
    ) -> None:
        """An input's facts are its stand-in's address or 0, its bytes, and whether it is written.
        A result has an address and bytes.
        """
    def fits(self, inputs: list[Any], /) -> bool: ...
    def launch(self, inputs: list[Any], results: list[Any], /) -> None:
        """The inputs must fit. The results are new tensors, which it fills."""
    def workspace_bytes(self) -> int: ...

@final
class Recorder:
    """It captures for replays on the stream that is current now, and is never freed."""

    def __new__(cls, gpu: int, /) -> Recorder: ...
    def streams(self) -> list[int]:
        """The one that it captures on, then others that are its own too."""
    def begin(self) -> None: ...
    def finish(self) -> CapturedGraph: ...
    def abandon(self) -> bool:
        """Whether the capture was sound."""
    def wait(self) -> None:
        """For the replays so far."""

def run_whole(run: Callable[[list[Any]], Sequence[Any]], inputs: list[Any], /) -> Sequence[Any]:
    """Of the kernels that it calls, only the first reports a GPU's earlier fault."""

def report_again() -> None:
    """Inside `run_whole`: so does the next."""

def counts() -> tuple[int, int]:
    """Compiles and launches."""

def log(topic: str, lines: str = ..., /) -> bool:
    """Whether WICK_LOG has the topic. If it does, this writes the lines."""

def has_cache() -> bool:
    """Whether the cache is on, and its folder is one that no other user can write to."""

def cache_get(key: str, /) -> bytes | None:
    """None if there is no entry, or if it is damaged."""

def cache_put(key: str, entry: bytes, /) -> None: ...
def describe(with_sizes: bool, /, *inputs: Any) -> bytes:
    """Equal for inputs of equal dtypes, devices and ranks, and if asked, sizes."""

def gather_state(
    parameters: Sequence[Any], state: dict[Any, Any], names: tuple[str, ...], /
) -> tuple[list[tuple[Any, ...]], bool] | None:
    """The parameters that have gradients, those, and a list for each name in their state.

    With them, whether all are plain real tensors on one device. None if some state is missing.
    """

def are_numbers_on(tensors: Sequence[Any], gpu: int, /) -> bool:
    """Whether all are floats with no dimensions on that GPU."""

def are_same(first: Sequence[Any], second: Sequence[Any], /) -> bool:
    """Whether they hold the very same objects."""

def join(parts: Iterable[Sequence[Any]], /) -> tuple[Any, ...]:
    """The items of one after another."""

def dtypes_of(tensors: Sequence[Any], /) -> set[Any]: ...
def find_overlaps(tensors: Sequence[Any], written_count: int, /) -> list[tuple[int, int]]:
    """The pairs whose spans of memory meet, of which one is among the first `written_count`."""

def read_numbers(tensors: Any, /) -> float | list[float] | None:
    """One number if all are equal. None unless all are floats on the CPU.

    They are a sequence of tensors with no dimensions, or one contiguous tensor with one.
    """

def write_numbers(tensors: Any, values: float | list[float], /) -> None: ...
def refuse_if_watched() -> None:
    """Raises CannotFuse under PyTorch's tracers and transforms, which must see each operator."""

def follow_casts(saturates_e4m3: bool, rounds_doubles_once: bool, /) -> None: ...
def use_shortcuts(level: int, /) -> int:
    """Reads PyTorch's tensors by 0: its public ways, 1: libtorch.h, or 2: fields.h.

    Gives the level in force, which is lower if this PyTorch lacks that one.
    """
