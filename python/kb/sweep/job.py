"""What the driver and the workers say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class Job:
    """What all tasks have in common."""

    files: tuple[str, ...]
    definitions: tuple[str, ...]
    #: For kb-run. None of them names a file, but for `--db` where `database` is false.
    flags: tuple[str, ...]
    #: The flags that name a folder whose files go back to the driver.
    folders: tuple[str, ...]
    #: A worker is lost if it reports no case for so long.
    timeout_s: float

    # The rest is for workers that do not see the driver's files.
    #: The bytes of each file that kb-run will read, by its absolute path on the driver.
    contents: Mapping[str, bytes] = field(default_factory=dict)
    driver_folder: str = ""
    #: What the driver's `kb-run --version` says.
    version: str = ""
    #: Whether each task gets a database of its own, and sends back what it adds.
    database: bool = False


@dataclass(frozen=True)
class Task:
    """What `--shard first/step` selects from `total` cases."""

    first: int
    step: int
    total: int
    #: The workers that were lost with one of its cases.
    lost: tuple[str, ...] = ()

    @property
    def cases(self) -> range:
        return range(self.first, self.total, self.step)


@dataclass(frozen=True)
class Finished:
    """The next case of a task."""

    line: dict[str, Any]
    #: By the flag of their folder, then by name.
    files: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    #: New lines of `kb-run db export`, and a database that has only trials.
    winners: str = ""
    trials: bytes = b""


@dataclass(frozen=True)
class Ended:
    """A task's last word. `cause` says why, in case it has left cases out."""

    worker: str
    cause: str
    #: kb-run's warnings and errors.
    remarks: tuple[str, ...] = ()


Event = Finished | Ended


class Pool(Protocol):
    def size(self) -> int:
        """How many tasks can run at once."""

    def start(self, task: Task) -> bool:
        """Return false if no worker is free for it."""

    def poll(self) -> list[tuple[Task, Event]]:
        """Wait a moment for news. Each task that started gives `Ended` exactly once."""

    def interrupt(self) -> None:
        """Make the tasks end soon, as Ctrl-C does."""

    def close(self) -> None:
        """Leave no process behind."""
