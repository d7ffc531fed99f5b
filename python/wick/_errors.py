class InvalidArgument(ValueError, RuntimeError):
    """A call's arguments do not fit together. PyTorch raises either base class for that."""


class CannotFuse(NotImplementedError):
    """The call may be valid, but it is not something that wick does. Nothing was written."""


class TraceFailed(CannotFuse):
    """The function raised while it was traced. Only an eager run can tell whose fault that is."""


class MixedDevices(Exception):
    """The extension runs on one device at a time, so the positions must be split."""


class FallbackWarning(UserWarning):
    """A call that could not be fused runs eagerly."""
