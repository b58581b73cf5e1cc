"""An exception for each status of the library."""


class Error(Exception):
    """Any failure of graphopt. Its text is the library's message."""


class UsageError(Error, ValueError):
    """A wrong argument or option."""


class InvalidError(Error, ValueError):
    """A bad model, input, plan or profile."""


class UnsupportedError(Error):
    """A valid model that graphopt cannot run."""


class DeviceError(Error):
    """The device that was asked for is not available."""


class OutOfMemoryError(Error, MemoryError):
    """There is not enough memory."""


class WriteError(Error, OSError):
    """A file cannot be written."""


class FallbackWarning(UserWarning):
    """A graph from `torch.compile` takes a slower path than was asked for."""


BY_STATUS: dict[int, type[Error]] = {
    2: UsageError,
    3: InvalidError,
    4: UnsupportedError,
    5: DeviceError,
    6: OutOfMemoryError,
    7: WriteError,
}
