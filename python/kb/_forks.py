"""Locks that a forked child does not wait for. The thread that held one is not in the child."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def new_lock() -> "threading.Lock":
    """What it guards must be usable wherever its holder stops."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _release_all() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


os.register_at_fork(after_in_child=_release_all)
