"""What kb raises. Each class stands for one status of the C API."""


class Error(Exception):
    """The base of every exception of kb."""


class InvalidError(Error, ValueError):
    """The input is wrong: a bad argument, a refused call, or an index out of range in a kernel."""


class UnsupportedError(Error, NotImplementedError):
    """The input is fine, but kb lacks the operator, the type or the device."""


class OutOfMemoryError(Error, MemoryError):
    """The device has too little memory."""


class FaultError(Error, RuntimeError):
    """A kernel faulted or hung. After that, the process can no longer use a GPU."""


class InternalError(Error, RuntimeError):
    """A bug in kb, or a failure of the system under it."""


class NotInstalledError(Error, ImportError):
    """A part of kb or an optional package is missing. The message says how to get it."""
