"""`kb sweep` on simulator workers, on this machine and on a Ray cluster that the test starts."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from helpers import BUILD, CASES, KB_RUN, ROOT, case, kb_run, write_cases
from kb.sweep import schedule
from kb.sweep.command import _contents
from kb.sweep.job import Ended, Finished, Job, Task
from kb.sweep.worker import Worker

NAMES = [f"size-{n}" for n in range(1, 10)]

# Stands in for kb-run. The plan decides what becomes of a worker that reaches the case `victim`.
WRAPPER = """#!/bin/sh
for word; do case $word in --shard=*) shard=${{word#--shard=}};; esac; done
holds() {{ [ -n "$shard" ] && [ $(($1 % ${{shard#*/}})) = "${{shard%/*}}" ]; }}
up_to() {{ n=$(($1 / ${{shard#*/}})); shift; [ $n = 0 ] || {real} "$@" | head -n $n; }}
. {plan}
exec {real} "$@"
"""


class Site:
    def __init__(self, folder):
        self.folder, self.plan = folder, folder / "plan.sh"
        wrapper = folder / "build" / "bin" / "kb-run"
        wrapper.parent.mkdir(parents=True)
        quoted = {"real": shlex.quote(str(KB_RUN)), "plan": shlex.quote(str(self.plan))}
        wrapper.write_text(WRAPPER.format(**quoted))
        wrapper.chmod(0o755)
        (folder / "build" / "lib").symlink_to(BUILD / "lib")
        self.plan.write_text("")
        self.env = os.environ | {
            "KB_BUILD": str(folder / "build"),
            "PYTHONPATH": str(ROOT / "python"),
            "CUDA_VISIBLE_DEVICES": "",
            "SITE": str(folder),
        }
        arrays = [np.arange(4 * n, dtype=np.float32) - 2 for n in range(1, 10)]
        pairs = zip(NAMES, arrays, strict=True)
        cases = [case(name, {"X": x}, {"Y": np.maximum(x, 0)}) for name, x in pairs]
        self.cases = write_cases(folder, "onnx.Relu", cases).name

    def start(self, *args):
        command = [sys.executable, "-m", "kb", "sweep", "--device=sim", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes)

    def sweep(self, *args):
        with self.start(*args) as process:
            return *process.communicate(timeout=600), process.returncode

    def wait_for(self, name):
        deadline = time.monotonic() + 300
        while not (self.folder / name).exists():
            assert time.monotonic() < deadline, f"{name} did not appear"
            time.sleep(0.05)

    def winners(self, database):
        exported = kb_run("db", "export", "--db", self.folder / database).stdout
        return [json.loads(line) for line in exported.splitlines()]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def by_name(out):
    """Also requires that no case is there twice."""
    lines = [json.loads(line) for line in out.splitlines()]
    assert max(Counter(line["name"] for line in lines).values()) == 1
    return {line["name"]: line for line in lines}


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def test_a_case_that_always_kills_kb_run_is_an_error_row(site):
    # Case 8 shares the first task with case 0.
    site.plan.write_text('if holds 8; then up_to 8 "$@"; kill -SEGV $$; fi')
    out, err, status = site.sweep(site.cases, "--workers=2", "--format=jsonl", "--out=records")
    rows = by_name(out)
    assert statuses(rows) == dict.fromkeys(NAMES, "passed") | {"size-9": "error"}
    assert (status, rows["size-9"]["attempts"], rows["size-1"]["attempts"]) == (1, 3, 1)
    assert "case 'size-9': its worker was lost 3 times: kb-run died of signal 11" in str(rows)
    assert "9 cases: 8 passed, 1 error" in err
    records = {site.folder / row["record"] for row in rows.values() if "record" in row}
    assert records == set(site.folder.glob("records/*.record.json"))
    assert len(records) == 8


def test_a_hang_is_a_loss(site):
    site.plan.write_text("if holds 0; then exec sleep 600; fi")
    flags = ["--case=size-1", "--timeout=1", "--retries=0", "--format=csv"]
    out, _, status = site.sweep(site.cases, *flags)
    (row,) = csv.DictReader(out.splitlines())
    assert (status, row["name"], row["status"]) == (1, "size-1", "error")
    assert "lost once: kb-run reported nothing for 1 s" in row["message"]


def test_records_of_two_sweeps_and_of_equal_names_are_all_kept(site):
    shutil.copy(site.folder / site.cases, site.folder / "-again.json")
    flags = ["--case=size-2", "--out=r", "--save-programs=p", "--format=jsonl"]
    runs = [site.sweep(*flags, "--", site.cases, "-again.json")[0] for _ in range(2)]
    lines = [json.loads(line) for out in runs for line in out.splitlines()]
    assert len({line["record"] for line in lines}) == 4
    for line in lines:
        assert json.loads((site.folder / line["record"]).read_text())["run"]
        assert (site.folder / line["program"]).stat().st_size > 0
        assert (site.folder / line["floor_program"]).stat().st_size > 0


def interrupt_at_the_last_case(site, *flags):
    site.plan.write_text('if holds 2; then : >"$SITE/reached"; exec sleep 600; fi')
    tune = ["--case=size-[1-3]", "--tune", "--search=exhaustive", "--budget=300", "--db=kept.db"]
    pins = "--config=threads=128,items=1"
    with site.start(site.cases, *tune, pins, "--out=r", "--format=jsonl", *flags) as process:
        first_lines = process.stdout.readline() + process.stdout.readline()
        site.wait_for("reached")
        process.send_signal(signal.SIGINT)
        assert "3 cases: 2 passed, 1 not run" in process.stderr.read()
        assert (process.wait(), process.stdout.read()) == (130, "")
    assert statuses(by_name(first_lines)) == dict.fromkeys(NAMES[:2], "passed")
    assert len(list(site.folder.glob("r/*.record.json"))) == len(site.winners("kept.db")) == 2


def test_ctrl_c_keeps_what_is_done(site):
    interrupt_at_the_last_case(site, "--workers=1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--case=none"], "no case matches"),
        (["--budget=-1"], "--budget must be"),
        (["--workers=0"], "--workers: is 0"),
        (["--device=cuda", "--arch=sm_80"], "cannot go with --device cuda"),
        (["-"], "-: must be a regular file"),
        (["--out=plan.sh/below"], "plan.sh/below"),
        (["missing.json", "--case=size-1"], "missing.json: cannot be read"),
    ],
)
def test_unusable_input(site, flags, message):
    _, err, status = site.sweep(site.cases, *flags)
    assert (status, err.count(message)) == (2, 1), err


def test_without_ray_the_message_has_the_line_that_installs_it(site):
    (site.folder / "ray.py").write_text("raise ModuleNotFoundError(name='ray')")
    _, err, status = site.sweep(site.cases, "--ray=auto")
    assert (status, err) == (2, "kb: error: this needs ray: pip install ray\n")


def test_the_first_command_of_the_manual(site):
    command = re.search(r"^kb sweep (.*?)( +#.*)?$", (ROOT / "docs/sweeps.md").read_text(), re.M)
    words = [ROOT / w if w.startswith("cases/") else w for w in shlex.split(command[1])]
    out, err, status = site.sweep(*words, "--budget=0.2", "--case=bmm*", "--device=auto")
    assert status == 0, err
    assert re.search(r"^bmm\S+ +passed +\S+/sim:0", out, re.M)
    assert "time us" not in out


def test_a_graphs_weights_travel_with_it(tmp_path):
    save_file({"w": np.float32([1, 2])}, tmp_path / "w.safetensors")
    (graph := tmp_path / "g.mlir").write_text("""
        module attributes {kb.weights = "w.safetensors"} {
          func.func @g(%w: tensor<2xf32> {kb.constant}, %x: tensor<2xf32>) -> tensor<2xf32> {
            %y = kb.op "onnx.Add"(%w, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
            return %y : tensor<2xf32>
          }
        }""")
    job = Job((str(graph),), (), (), (), 600, _contents([str(graph)]), str(tmp_path))
    (tmp_path / "other.mlir").write_text(f'// kb.weights = "{graph}"')
    assert str(graph) not in _contents([str(tmp_path / "other.mlir")])
    (tmp_path / "w.safetensors").unlink()
    finished, _ = Worker(job, Task(0, 1, 1), "w", "sim").run()
    assert (finished.line["status"], finished.line["file"]) == ("passed", str(graph))


class FlakyPool:
    """Loses its workers at random, between any two cases."""

    def __init__(self, rng, workers, poison):
        self.rng, self.workers, self.poison, self.running = rng, workers, poison, {}

    def size(self):
        return self.workers

    def start(self, task):
        if len(self.running) == self.workers:
            return False
        self.running[task] = list(task.cases)
        return True

    def poll(self):
        task = list(self.running)[self.rng.integers(len(self.running))]
        left = self.running[task]
        if not left or left[0] in self.poison or (len(task.lost) < 2 and self.rng.random() < 0.2):
            del self.running[task]
            return [(task, Ended("w", "gone"))]
        return [(task, Finished({"name": left.pop(0), "status": "passed"}))]


@pytest.mark.parametrize("seed", range(30))
def test_each_case_is_reported_once_whatever_is_lost(seed):
    rng = np.random.default_rng(seed)
    total, workers = int(rng.integers(1, 300)), int(rng.integers(1, 6))
    poison = set(rng.integers(total, size=3).tolist())
    results = schedule.results(
        [{"name": place, "file": "f"} for place in range(total)],
        schedule.split(total, workers, tune=bool(seed % 2)),
        FlakyPool(rng, workers, poison),
        retries=2,
        is_interrupted=lambda: False,
        remark=lambda _: None,
    )
    got = sorted((place, done.line["name"], done.line["status"]) for place, done in results)
    assert got == [(i, i, "error" if i in poison else "passed") for i in range(total)]


@pytest.fixture
def cluster(site):
    pytest.importorskip("ray")
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as short:
        site.env |= {
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "disabled",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=site.env, **pipes) as process:
            process.address = process.stdout.readline().strip()
            assert process.address.startswith("127.0.0.1:")
            yield process


def test_ray_survives_a_lost_node_and_merges_everything(site, cluster):
    inputs = site.folder / "inputs"
    inputs.mkdir()
    (site.folder / site.cases).rename(inputs / "relu.json")
    for name in ("stencil.json", "stencil.kb"):
        shutil.copy(CASES / "notation" / name, inputs)
    site.plan.write_text("""
        # Workers must do without the driver's files.
        [ -z "$shard" ] || rm -rf "$SITE/inputs"
        if holds 3; then kill -KILL $PPID; exit; fi
        if [ -n "$shard" ] && [ "$NODE" = second ]; then
          : >"$SITE/reached"
          while kill -0 $PPID; do sleep 0.1; done
          exit
        fi
    """)
    files = [inputs / "relu.json", "inputs/stencil.json", "--define=inputs/stencil.kb"]
    flags = ["--tune", "--budget=0.3", "--db=all.db", "--out=r", "--shrink", "--max-work=1e4"]
    flags.append("--retries=3")
    stencils = [c["name"] for c in json.loads((inputs / "stencil.json").read_text())["cases"]]
    with site.start(*files, *flags, "--format=jsonl", f"--ray={cluster.address}") as process:
        site.wait_for("reached")
        print(file=cluster.stdin, flush=True)
        out, err = process.communicate(timeout=600)

    rows = by_name(out)
    assert statuses(rows) == dict.fromkeys(NAMES + stencils, "passed") | {"size-4": "error"}, err
    assert (process.returncode, rows.pop("size-4")["attempts"]) == (1, 4)
    assert any(row["attempts"] > 1 for row in rows.values())
    assert {row["file"] for row in rows.values()} == {str(files[0]), files[1]}
    records = {site.folder / row["record"] for row in rows.values()}
    assert records == set(site.folder.glob("r/*.record.json"))
    assert len(records) == len(rows)
    # On a loaded machine a budget can end before the first trial.
    tuned = [row for row in rows.values() if row["config_source"] == "tuned"]
    assert len(site.winners("all.db")) == len(tuned)
    trials = kb_run("db", "export", "--trials", "--db", site.folder / "all.db").stdout
    assert trials.count("\n") >= len(tuned)


def test_ray_keeps_what_is_done_and_uses_it_next_time(site, cluster):
    interrupt_at_the_last_case(site, f"--ray={cluster.address}")
    site.plan.write_text("")
    flags = ["--case=size-[12]", "--config=threads=128,items=1", "--db=kept.db", "--format=jsonl"]
    out, err, _ = site.sweep(site.cases, *flags, f"--ray={cluster.address}")
    assert [row["config_source"] for row in by_name(out).values()] == ["database"] * 2, err
    assert kb_run("db", "export", "--trials", "--db", site.folder / "kept.db").stdout
