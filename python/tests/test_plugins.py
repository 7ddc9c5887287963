"""examples/pass, built against an installed kb as a user builds it, and then used."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kb
from helpers import BUILD, ROOT, assert_all_passed, kb_run
from manual import commands

EXAMPLE = ROOT / "examples/pass"
CASE = (EXAMPLE / "test/split.mlir", "--case", "last_part_is_short")

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on the path")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built(source, name):
    """It stays in the build folder, so that a second run compiles nothing."""
    prefix, build = BUILD / "example/prefix", BUILD / "example" / name
    settings = [f"-Dkb_ROOT={prefix}", f"-DLIT={Path(sys.executable).with_name('lit')}"]
    # Several of pytest's workers may come here at once.
    with (BUILD / "example.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("cmake", "--install", BUILD, "--prefix", prefix)
        run("cmake", "-S", source, "-B", build, "-G", "Ninja", *settings)
        run("cmake", "--build", build)
    return build / f"lib{name}.so"


@pytest.fixture(scope="module")
def plugin():
    return built(EXAMPLE, "SplitReduction")


def test_the_example_passes_its_own_test(plugin):
    # conda-forge keeps FileCheck under libexec/.
    extra = Path(os.environ.get("CMAKE_PREFIX_PATH", ""), "libexec/llvm")
    env = {**os.environ, "PATH": f"{os.environ['PATH']}:{extra}"}
    assert "Passed: 1 " in run("cmake", "--build", plugin.parent, "--target", "check", env=env)


def test_the_tutorials_commands_run(plugin, tmp_path):
    (tmp_path / "test").symlink_to(EXAMPLE / "test")
    (tmp_path / "out").symlink_to(plugin.parent)
    script = " && ".join(line for line in commands("first-pass.md") if line.startswith("kb-"))
    env = {**os.environ, "PATH": f"{BUILD}/example/prefix/bin:{os.environ['PATH']}"}
    assert "2 cases: 2 passed" in run("bash", "-c", script, cwd=tmp_path, env=env)


def test_a_plugin_finds_helpers_that_kb_does_not_call():
    names = run("nm", "-DC", "--defined-only", BUILD / "lib/libkb_compiler.so")
    wanted = ("walkAndApplyPatterns", "loopUnrollByFactor", "getConstantIntValue", "inlineCall")
    assert [name for name in wanted if f" T mlir::{name}(" not in names] == []


def test_winners_and_binaries_belong_to_their_pipeline(plugin, tmp_path):
    def outcome(library, *flags):
        """Where the configs came from, and whether a kernel went through print-op-stats."""
        common = ("--db", tmp_path / "db", "--config=threads=128,items=1,split=1,vector=1")
        done = kb_run(*CASE, *common, "--load-pass-plugin", library, *flags, "--format=jsonl")
        assert_all_passed([row := json.loads(done.stdout)])
        return row["config_source"], "Operations encountered" in done.stderr

    split, late = "--after=kb=split-reduction", "--after=kbt=print-op-stats"
    assert outcome(plugin, split, late, "--tune", "--budget=60") == ("tuned", True)
    assert outcome(plugin, split, late) == ("database", False)
    assert outcome(plugin, split) == ("pinned", False)
    assert outcome(plugin, late) == ("pinned", True)
    # A plugin that was built again keeps its winners, but none of its code.
    (rebuilt := tmp_path / "rebuilt.so").write_bytes(plugin.read_bytes() + b"\0")
    assert outcome(rebuilt, split, late) == ("database", True)


def test_python_runs_the_pass_only_where_it_is_asked_for(plugin, tmp_path):
    x = np.random.default_rng(0).uniform(-2, -1, (5, 130)).astype(np.float32)
    graph = kb.Graph()
    graph.output(*graph.call("aten.amax", graph.input(kb.TensorSpec("f32", x.shape)), dim=[1]))
    for after, is_split in ("kb=split-reduction", True), ([], False):
        program = graph.compile("sim", plugins=[plugin], after=after, dump=tmp_path)
        np.testing.assert_array_equal(program(x)[0], x.max(1))
        assert ("max [5, 3] over [64]" in (tmp_path / "1-kb.mlir").read_text()) == is_split
    with pytest.raises(kb.InvalidError, match=r"'after': .*'no-such-pass' does not refer"):
        graph.compile("sim", after="kb=no-such-pass")

    # Its code cannot be replaced, so a plugin that changes is refused.
    shutil.copy(plugin, copy := tmp_path / "copy.so")
    graph.compile("sim", plugins=copy)
    copy.write_bytes(b"other")
    with pytest.raises(kb.InvalidError, match="has changed since this process loaded it"):
        graph.compile("sim", plugins=copy)


def test_a_faulty_pass_is_named_and_its_crash_is_reduced(tmp_path):
    faulty = built(ROOT / "python/tests/faulty_pass", "Faulty")

    def outcome(way, *flags):
        graph, passes = ROOT / "test/Driver/find-the-pass.mlir", f"kb=faulty{{way={way}}}"
        done = kb_run(graph, "--load-pass-plugin", faulty, "--after", passes, *flags)
        return done.returncode, done.stdout + done.stderr

    status, said = outcome("crash", "--reduce", tmp_path)
    assert (status, "Segmentation fault, in the pass 'faulty'" in said) == (1, True)
    assert re.findall(r'kb.op "(.*?)"', (tmp_path / "main.mlir").read_text()) == ["onnx.Tanh"]
    status, said = outcome("fail")
    assert (status, "the pass 'faulty' failed, and gave no reason" in said) == (1, True)
    status, said = outcome("remark")
    assert status == 0
    assert re.search(r"find-the-pass.mlir:\d+:\d+: remark: here is a tanh", said)
    (other := tmp_path / "other.so").write_bytes(faulty.read_bytes() + b"\0")
    status, said = outcome("remark", "--load-pass-plugin", other)
    assert (status, "other.so: cannot register its passes" in said) == (2, True)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("absent.so", "No such file"),
        (ROOT / "README.md", "cannot be loaded"),
        (BUILD / "lib/libkb_runtime.so", "must define mlirGetPassPluginInfo"),
    ],
)
def test_what_is_no_plugin_is_refused(file, message):
    done = kb_run(*CASE, "--load-pass-plugin", file)
    assert (done.returncode, f"the plugin {file}: {message}" in done.stderr) == (2, True)
