"""`kb sweep` from its parsed arguments to its exit status."""

import argparse
import contextlib
import json
import os
import re
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from kb import _kb_run
from kb._native import count_gpus
from kb.errors import InvalidError
from kb.results.tables import Column, format_rows, printable
from kb.sweep import schedule
from kb.sweep.cluster import RayPool
from kb.sweep.collect import Collector
from kb.sweep.job import Job, Pool
from kb.sweep.local import LocalPool

_TABLE = (
    Column("name", "case"),
    Column("status"),
    Column("latency_us", "time us", ".2f"),
    Column("floor_us", "floor us", ".2f"),
    Column("floor_ratio", "x floor", ".2f"),
    Column("worker"),
    Column("config"),
    Column("message"),
)
_CSV_MORE = "op file device launches max_error compile_s gb_per_s bytes flops calls attempts"
_CSV = (*_TABLE, *map(Column, _CSV_MORE.split()))
_WEIGHTS = re.compile(rb'kb\.weights\s*=\s*"([^"\\\0]+)"')


def _usable_name(path: str) -> str:
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InvalidError(f"{path}: must be a regular file, since each worker reads it")
    # A worker has only the file, and not the folders that such a path goes through.
    return os.path.realpath(path) if ".." in Path(path).parts else _kb_run.file_argument(path)


def _contents(paths: Iterable[str]) -> dict[str, bytes]:
    """With the weights that graph files name. kb-run has told of those that cannot be read."""
    contents: dict[str, bytes] = {}
    for path in map(os.path.abspath, paths):
        with contextlib.suppress(OSError):
            contents[path] = Path(path).read_bytes()
            for name in map(Path, map(os.fsdecode, _WEIGHTS.findall(contents[path]))):
                weights = Path(path).parent / name
                # As for kb-run: a graph must not send just any file to the workers.
                if not name.is_absolute() and ".." not in name.parts and weights.is_file():
                    contents[str(weights)] = weights.read_bytes()
    return contents


class _Remarks:
    """Every worker reads every file, and would repeat each warning."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(printable(text), file=sys.stderr, flush=True)


def _list_cases(job: Job, remark: _Remarks) -> tuple[list[dict[str, Any]], bool]:
    """Also say whether every file and flag was usable."""
    definitions = [f"--define={path}" for path in job.definitions]
    done = _kb_run.run(*job.files, *definitions, *job.flags, "--list-cases")
    for text in done.stderr.splitlines():
        remark(text)
    return [json.loads(text) for text in done.stdout.split("\n") if text], done.returncode == 0


def _open_pool(args: argparse.Namespace, job: Job, collector: Collector) -> Pool:
    device = "sim" if any(f.startswith(("--arch=", "--sim-")) for f in job.flags) else args.device
    if args.device == "cuda" and device == "sim":
        raise InvalidError("--arch and --sim-reverse cannot go with --device cuda")
    if args.ray is not None:
        if has_database := args.db != "none":
            collector.read_winners()
        job = replace(
            job,
            flags=job.flags if has_database else (*job.flags, "--db=none"),
            contents=_contents([*job.files, *job.definitions]),
            driver_folder=os.getcwd(),
            version=_kb_run.output("--version"),
            database=has_database,
        )
        return RayPool(job, args.ray, device, args.workers, collector.winners)

    cores, gpus = len(os.sched_getaffinity(0)), 0 if device == "sim" else count_gpus()
    if device == "cuda" and not gpus:
        raise InvalidError("--device is cuda, and there is no GPU")
    devices = [f"cuda:{number}" for number in range(gpus)][: args.workers]
    devices = devices or ["sim"] * (args.workers or cores)
    flags = [*job.flags, *([] if args.db is None else [f"--db={args.db}"])]
    if len(devices) > 1 and not any(flag.startswith("--jobs=") for flag in flags):
        flags.append(f"--jobs={max(cores // len(devices), 1)}")
    return LocalPool(replace(job, flags=tuple(flags)), devices)


@contextlib.contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event. The second raises."""
    event = threading.Event()

    def handle(*_: object) -> None:
        if event.is_set():
            raise KeyboardInterrupt
        event.set()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield event
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _print_end(lines: Sequence[dict[str, Any]], total: int, format: str, out: TextIO) -> None:
    if format != "jsonl" and lines:
        out.write(format_rows(lines, _TABLE if format == "table" else _CSV, format))
    counts = Counter(line["status"] for line in lines) + Counter({"not run": total - len(lines)})
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"{total} case{'' if total == 1 else 's'}: {summary}", file=sys.stderr)


def sweep(args: argparse.Namespace) -> int:
    # Ray prints its news to standard output, where only results belong.
    out = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        return _sweep(args, out)


def _sweep(args: argparse.Namespace, out: TextIO) -> int:
    if args.db == "":
        raise InvalidError("--db is empty, must be a path")
    given = {"--out": args.out, "--save-programs": args.save_programs}
    folders = {flag: folder for flag, folder in given.items() if folder}
    job = Job(
        files=tuple(map(_usable_name, args.files)),
        definitions=tuple(map(_usable_name, args.define)),
        flags=tuple(args.flags),
        folders=tuple(folders),
        timeout_s=args.timeout,
    )
    remark = _Remarks()
    cases, all_usable = _list_cases(job, remark)
    if not cases:
        return 2
    collector = Collector(folders, [] if args.db is None else [f"--db={args.db}"])
    lines: dict[int, dict[str, Any]] = {}
    with contextlib.closing(_open_pool(args, job, collector)) as pool, _interruption() as event:
        tune = bool({"--tune", "--retune"} & set(job.flags))
        tasks = schedule.split(len(cases), max(pool.size(), 1), tune=tune)
        results = schedule.results(
            cases, tasks, pool, retries=args.retries, is_interrupted=event.is_set, remark=remark
        )
        try:
            for place, finished in results:
                line = lines[place] = collector.add(finished)
                if args.format == "jsonl":
                    print(format_rows([line], (), "jsonl"), end="", file=out, flush=True)
                else:
                    remark(f"[{len(lines)}/{len(cases)}] {line['name']}: {line['status']}")
        finally:
            _print_end([lines[place] for place in sorted(lines)], len(cases), args.format, out)
    if event.is_set():
        return 128 + signal.SIGINT
    if not all_usable:
        return 2
    return int(any(line["status"] not in ("passed", "skipped") for line in lines.values()))
