"""Running a function that is written for one tensor over lists, without fusing it.

The positions run one after another. A total needs them all to have reached it, so from the first
total on, each of the others runs in a thread of its own. They take turns, and never run at once.
"""

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Literal

from ._shared import are_one, mark, unmark
from ._trace.symbols import Tensor as Symbol
from ._values import Columns, PerPosition, find_lists, is_tensor, is_torch, map_tree

Reduction = Literal["sum", "max", "min"]
_Modes = Callable[[contextlib.ExitStack], None]

# `meet` takes a reduction, this position's tensor and whether that has a share in it, and gives
# the total.
meeting = threading.local()


def total(x: Any, reduction: Reduction = "sum") -> Any:
    """The sum, the largest or the least of `x` over the whole list of a fused function's call."""
    if reduction not in ("sum", "max", "min"):
        raise ValueError(f"the reduction is {reduction!r}: expected 'sum', 'max' or 'min'")
    if isinstance(x, Symbol):
        return x.apply("total" if reduction == "sum" else f"total_{reduction}")
    if not is_tensor(x):
        raise TypeError(f"total takes a tensor, not {type(x).__name__}")
    meet = getattr(meeting, "meet", None)
    if meet is None:
        return getattr(x, reduction)()
    has_share = reduction == "sum" or 0 not in x.shape
    return meet(reduction, x, has_share)


def _meet_with(
    exchange: Callable[[Reduction, Any], Any], reduction: Reduction, x: Any, has_share: bool
) -> Any:
    whole = exchange(reduction, getattr(unmark(x), reduction)() if has_share else None)
    return mark(whole.to(x.device, copy=True) if is_torch(x) else whole)


def combine(reduction: Reduction, shares: list[Any]) -> Any:
    if not shares:
        raise ValueError("there are no elements to take the largest or least of")
    if is_torch(shares[0]):
        stacked = sys.modules["torch"].stack([share.to(shares[0].device) for share in shares])
    else:
        stacked = sys.modules["numpy"].stack(shares)
    return getattr(stacked, reduction)()


def _thread_modes() -> _Modes:
    """A way to give another thread the settings that PyTorch keeps for this one."""
    torch = sys.modules.get("torch")
    if torch is None:
        return lambda stack: None
    infers, records = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    casts = {
        d: torch.get_autocast_dtype(d) for d in ("cpu", "cuda") if torch.is_autocast_enabled(d)
    }
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
    function_modes = torch.overrides._get_current_function_mode_stack()
    dispatch_modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()

    def enter(stack: contextlib.ExitStack) -> None:
        stack.enter_context(torch.inference_mode(infers))
        stack.enter_context(torch.set_grad_enabled(records))
        for device, dtype in casts.items():
            stack.enter_context(torch.autocast(device, dtype))
        if stream is not None:
            torch.cuda.set_stream(stream)
        # They are entered already, and entering may do more than this.
        for mode in function_modes:
            torch.overrides._push_mode(mode)
            stack.callback(torch.overrides._pop_mode)
        for mode in dispatch_modes:
            torch.utils._python_dispatch._push_mode(mode)
            key = getattr(mode, "_mode_key", None)
            stack.callback(torch.utils._python_dispatch._pop_mode, key)

    return enter


class _Abandoned(BaseException):
    """Another position has failed."""


class _PositionThread:
    """A position in a thread, which runs only during `resume`."""

    def __init__(self, work: Callable[[], Any], modes: _Modes) -> None:
        self.is_done, self.result = False, None
        self._orders: SimpleQueue[Any] = SimpleQueue()
        self._reports: SimpleQueue[Any] = SimpleQueue()
        in_context = contextvars.copy_context().run  # It holds NumPy's errstate.
        threading.Thread(target=in_context, args=(self._main, work, modes), daemon=True).start()

    def _main(self, work: Callable[[], Any], modes: _Modes) -> None:
        meeting.meet = functools.partial(_meet_with, self._meet)
        failure = None
        try:
            self._wait()
            with contextlib.ExitStack() as stack:
                modes(stack)
                self.result = work()
        except BaseException as error:
            failure = error
        self.is_done = True
        self._reports.put(failure)

    def _wait(self) -> Any:
        order = self._orders.get()
        if order is _Abandoned:
            raise _Abandoned
        return order

    def _meet(self, _: Reduction, share: Any) -> Any:
        self._reports.put(share)
        return self._wait()

    def resume(self, latest_total: Any) -> Any:
        """Gives its share of the next total, unless it finishes first."""
        self._orders.put(latest_total)
        report = self._reports.get()
        if isinstance(report, BaseException):
            raise report
        return report

    def abandon(self) -> None:
        self._orders.put(_Abandoned)


class _Lockstep:
    def __init__(self, call: Callable[[int], Any], length: int) -> None:
        self._call, self._length, self._modes = call, length, _thread_modes()
        self._followers: list[_PositionThread] = []
        self._latest_total: Any = None

    def _resume_followers(self, to_the_end: bool) -> list[Any]:
        shares = [follower.resume(self._latest_total) for follower in self._followers]
        if any(f.is_done != to_the_end for f in self._followers):
            raise RuntimeError("every position must reach the same totals")
        return shares

    def _meet(self, reduction: Reduction, share: Any) -> Any:
        for position in range(1 + len(self._followers), self._length):
            work = functools.partial(self._call, position)
            self._followers.append(_PositionThread(work, self._modes))
        shares = [share, *self._resume_followers(to_the_end=False)]
        self._latest_total = combine(reduction, [each for each in shares if each is not None])
        return self._latest_total

    def _refuse(self, *_: Any) -> None:
        raise RuntimeError("every position must reach the same totals")

    def run(self) -> list[Any]:
        outer = getattr(meeting, "meet", None)
        try:
            meeting.meet = functools.partial(_meet_with, self._meet)
            first = self._call(0)
            if self._followers:
                self._resume_followers(to_the_end=True)
                return [first, *(follower.result for follower in self._followers)]
            meeting.meet = self._refuse
            return [first, *map(self._call, range(1, self._length))]
        finally:
            meeting.meet = outer
            for follower in self._followers:
                follower.abandon()


def _at(value: Any, position: int, is_last: bool, shared: dict[int, Any]) -> Any:
    """An update of a shared tensor must happen once, so all but the last position get a copy."""
    if type(value) is PerPosition:
        return value[position]
    if type(value) is Columns:
        return map_tree(lambda x: _at(x, position, is_last, shared), dict(value))
    if not is_tensor(value):
        return value
    if id(value) not in shared:
        own = value if is_last else value.clone() if is_torch(value) else value.copy()
        shared[id(value)] = mark(own)
    return shared[id(value)]


def _gather(*leaves: Any) -> Any:
    if are_one(leaves):
        return unmark(leaves[-1])
    if not any(hasattr(leaf, "ndim") for leaf in leaves) and all(x == leaves[0] for x in leaves):
        return leaves[0]
    return [unmark(leaf) for leaf in leaves]


def run_eagerly(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]
) -> Any:
    """`names` has one for each argument, positional and then keyword."""
    values = dict(zip(names, (*args, *kwargs.values()), strict=True))
    lists = find_lists(values)
    if not lists:
        return function(*args, **kwargs)
    flat = [PerPosition(value) if name in lists else value for name, value in values.items()]
    length = len(next(iter(lists.values())))

    def call(position: int) -> Any:
        shared: dict[int, Any] = {}
        row = [_at(value, position, position == length - 1, shared) for value in flat]
        return function(*row[: len(args)], **dict(zip(kwargs, row[len(args) :], strict=True)))

    return map_tree(_gather, *_Lockstep(call, length).run()) if length else []
