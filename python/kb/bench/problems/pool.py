"""Runs each problem in a new process, so that none can harm another. Quick jobs reuse theirs."""

import contextlib
import json
import os
import pickle
import queue
import random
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


class _Worker:
    """A process, with Inductor's helpers in its group."""

    def __init__(self, locks: Path, log: Path, device_name: str | None) -> None:
        paths = [str(Path(kb.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        if device_name:
            environment["CUDA_VISIBLE_DEVICES"] = device_name
        self.log = log
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kb.bench.problems.worker", locks],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=environment,
                start_new_session=True,
            )

    def serve(self, folder: Path, stopping: threading.Event) -> None:
        """Return once the job in `folder` has an outcome, or can get none."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps(str(folder))}\n".encode())
        # Until it is reaped, its number names no other group.
        ended = os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG
        while not ((folder / "outcome").exists() or os.waitid(*ended) or stopping.wait(0.02)):
            pass

    def end(self) -> int:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        return self._process.returncode


class _Pool:
    def __init__(self, folder: Path, workers: int, gpus: int) -> None:
        self._folder, self.stopping = folder, threading.Event()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._names = visible.split(",")[:gpus] if visible else list(map(str, range(gpus)))
        #: Each place's GPU, and the process that an earlier job left there.
        self._free: queue.SimpleQueue[tuple[int, _Worker | None]] = queue.SimpleQueue()
        for place in range(workers):
            self._free.put((place % max(gpus, 1), None))

    def end_idle_workers(self) -> None:
        for _ in range(self._free.qsize()):
            device, worker = self._free.get()
            if worker:
                worker.end()
            self._free.put((device, None))

    def run(self, job: Job) -> Json:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        (folder / "job").write_bytes(pickle.dumps(job))
        (folder / "step").write_text("starting")
        device, worker = self._free.get()
        outcome: Json = {"error": "it was interrupted"}
        try:
            locks = self._folder / f"device{device}"
            locks.mkdir(exist_ok=True)
            name = self._names[device] if self._names else None
            worker = worker or _Worker(locks, folder / "log", name)
            worker.serve(folder, self.stopping)
            if (folder / "outcome").exists():
                outcome = json.loads((folder / "outcome").read_text())
            else:
                status, log, worker = worker.end(), worker.log.read_text(errors="replace"), None
                outcome = {"error": _cause(status, log, job)}
                outcome["out_of_memory"] = status == -signal.SIGKILL
        finally:
            if worker and not job.keeps_worker(outcome):
                worker.end()
                worker = None
            self._free.put((device, worker))
        if "error" in outcome:
            message = f"in {(folder / 'step').read_text()}: {outcome['error']}"
            outcome |= {"rows": [job.row("kb", "error", message)], "records": {}}
        return outcome


def _mixed(jobs: Sequence[Job]) -> list[Job]:
    """Neighbours are alike, and would wait for each other's memory. Long files compile longest."""
    draw = random.Random(0).random
    return sorted(jobs, key=lambda job: -job.path.stat().st_size * draw())


def run_all(
    jobs: Sequence[Job], workers: int, gpus: int
) -> Generator[tuple[Job, Json], None, None]:
    """Give each outcome when it is there. One that lacked memory beside others is tried alone."""
    crowded = []
    with tempfile.TemporaryDirectory(prefix="kb-bench-") as folder:
        pool, threads = _Pool(Path(folder), workers, gpus), ThreadPoolExecutor(workers)
        try:
            ordered = _mixed(jobs) if workers > 1 else jobs
            futures = {threads.submit(pool.run, job): job for job in ordered}
            for future in as_completed(futures):
                job, outcome = futures[future], future.result()
                if outcome.get("out_of_memory") and min(workers, len(jobs)) > 1:
                    crowded.append(job)
                else:
                    yield job, outcome
            pool.end_idle_workers()
            for job in crowded:
                yield job, pool.run(job)
        finally:
            pool.stopping.set()
            threads.shutdown(cancel_futures=True)
            pool.end_idle_workers()
