"""What kb raises. Each class stands for one status of the C API."""

import re


class Error(Exception):
    """The base of every exception of kb."""


class InvalidError(Error, ValueError):
    """The input is wrong: a bad argument, a refused call, or an index out of range in a kernel."""


class UnsupportedError(Error, NotImplementedError):
    """The input is fine, but kb lacks the operator, the type or the device."""


class SizeNeededError(UnsupportedError):
    """A size that varies is needed as a number. The same graph may compile with it fixed."""

    _WORDS = re.compile(r"needs the size '(\w+)' as a number(?:, or as a multiple of (\d+))?")

    @classmethod
    def of(cls, name: str, multiple: int = 1) -> "SizeNeededError":
        other = f", or as a multiple of {multiple}" * (multiple > 1)
        return cls(f"it needs the size '{name}' as a number{other}")

    @classmethod
    def read(cls, message: object) -> tuple[str, int] | None:
        """Return the size that a message names, and the multiple that would do, or 1."""
        found = cls._WORDS.search(str(message))
        return (found[1], int(found[2] or 1)) if found else None


class OutOfMemoryError(Error, MemoryError):
    """The device has too little memory."""


class FaultError(Error, RuntimeError):
    """A kernel faulted or hung. After that, the process can no longer use a GPU."""


class InternalError(Error, RuntimeError):
    """A bug in kb, or a failure of the system under it."""


class NotInstalledError(Error, ImportError):
    """A part of kb or an optional package is missing. The message says how to get it."""
