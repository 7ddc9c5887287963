"""Runs each problem in a new process, so that none can harm another."""

import contextlib
import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import kb
from kb.bench.problems.job import Job
from kb.results.text import Json


def _cause(status: int, log: str, job: Job) -> str:
    if "Timeout (" in log:
        return f"it did not end within {job.timeout_s:g} s"
    if status == -signal.SIGKILL:
        return "its process was killed, as happens when the host has no memory left"
    if status < 0:
        return f"its process died: {signal.strsignal(-status)}"
    return f"its process ended with status {status}. {log.strip().rpartition(chr(10))[2]}".strip()


class _Pool:
    def __init__(self, folder: Path, workers: int, gpus: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._running: set[int] | None = set()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._names = visible.split(",")[:gpus] if visible else list(map(str, range(gpus)))
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for worker in range(workers):
            self._free.put(worker % max(gpus, 1))

    def stop(self) -> None:
        with self._lock:
            running, self._running = self._running or set(), None
            for group in running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)

    def _wait(self, folder: Path, device: int) -> int:
        locks = self._folder / f"device{device}"
        locks.mkdir(exist_ok=True)
        paths = [str(Path(kb.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        if self._names:
            environment["CUDA_VISIBLE_DEVICES"] = self._names[device]
        with self._lock, (folder / "log").open("wb") as log:
            if self._running is None:
                return -signal.SIGKILL
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kb.bench.problems.worker", folder, locks],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
            self._running.add(process.pid)
        # Until it is reaped, its number names no other group. Inductor's helpers are in this one.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        with self._lock:
            os.killpg(process.pid, signal.SIGKILL)
            (self._running or set()).discard(process.pid)
        return process.wait()

    def run(self, job: Job) -> Json:
        device = self._free.get()
        try:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            (folder / "job").write_bytes(pickle.dumps(job))
            (folder / "step").write_text("starting")
            status = self._wait(folder, device)
        finally:
            self._free.put(device)
        if (folder / "outcome").exists():
            outcome: Json = json.loads((folder / "outcome").read_text())
        else:
            log = (folder / "log").read_text(errors="replace")
            outcome = {"error": _cause(status, log, job)}
            outcome["out_of_memory"] = status == -signal.SIGKILL
        if "error" in outcome:
            message = f"in {(folder / 'step').read_text()}: {outcome['error']}"
            outcome |= {"rows": [job.row("kb", "error", message)], "records": {}}
        return outcome


def run_all(
    jobs: Sequence[Job], workers: int, gpus: int
) -> Generator[tuple[Job, Json], None, None]:
    """Give each outcome when it is there. One that lacked memory beside others is tried alone."""
    crowded = []
    with (
        tempfile.TemporaryDirectory(prefix="kb-bench-") as folder,
        ThreadPoolExecutor(workers) as threads,
    ):
        pool = _Pool(Path(folder), workers, gpus)
        try:
            futures = {threads.submit(pool.run, job): job for job in jobs}
            for future in as_completed(futures):
                job, outcome = futures[future], future.result()
                if outcome.get("out_of_memory") and min(workers, len(jobs)) > 1:
                    crowded.append(job)
                else:
                    yield job, outcome
            for job in crowded:
                yield job, pool.run(job)
        finally:
            pool.stop()
