"""The installed package, against PyTorch and NumPy. No test may fall back unless it says so."""

import contextlib
import gc
import os
import warnings

import pytest
import torch

import wick

# The back end would wait a second for each larger CPU kernel. Both tiers give the same bits.
os.environ.setdefault("WICK_CPU_TIER", "interpret")


@pytest.fixture(autouse=True)
def falls_back():
    """`with falls_back(reason, calls):` expects one warning, and that many eager calls."""
    allowed = wick.stats()["fallbacks"]

    @contextlib.contextmanager
    def expect(reason, calls=1, warnings_wanted=1):
        nonlocal allowed
        before = wick.stats()["fallbacks"]
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always", wick.FallbackWarning)
            yield
        allowed += wick.stats()["fallbacks"] - before
        messages = [str(x.message) for x in seen if x.category is wick.FallbackWarning]
        assert all(reason in message for message in messages), messages
        if calls is not None:
            assert len(messages) == warnings_wanted, messages
            assert wick.stats()["fallbacks"] - before == calls

    with warnings.catch_warnings():
        warnings.simplefilter("error", wick.FallbackWarning)
        yield expect
    assert wick.stats()["fallbacks"] == allowed, "something fell back"


@pytest.fixture
def counted():
    """`with counted(launches=1, compiles=0):` holds a block to those counts."""

    @contextlib.contextmanager
    def expect(**wanted):
        before = wick.stats()
        yield
        assert {name: wick.stats()[name] - before[name] for name in wanted} == wanted

    return expect


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture
def fresh_compiler():
    """Nothing compiled so far, and no TF32, so that float32 means the same on each device."""
    torch.compiler.reset()
    gc.collect()
    # PyTorch's sample inputs forbid setting this for good.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def fresh_replays(gpu, fresh_compiler, monkeypatch):
    """No earlier recordings. The threads of a parallel pytest draw no random numbers."""
    from wick._compile.replay import draws, memory

    monkeypatch.setattr(draws, "_QUIET", {*draws._QUIET, "execnet"})
    for budget in memory.budgets.values():
        budget.drop_all()


@pytest.fixture
def serving():
    with torch.no_grad():
        yield
