"""The manual's commands run. Those that cannot run here have flags and targets that exist."""

import functools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import BUILD, KB_OPT, KB_RUN, ROOT
from manual import PAGES, blocks, commands, prose, spans

# test_docs_onnx_results, test_export, test_sweep and test_plugins run these pages' commands.
RUN_ELSEWHERE = {"onnx.md", "results.md", "export.md", "sweeps.md", "first-pass.md"}
NOT_RUN = re.compile(
    r"""^(make|cmake|ninja|pip|tar)\b | kb/bin/ | kb-fit  # They build, install or need the bundle.
    | kb_bench(?!\.check) | ^kb\ bench                    # They need a GPU or PyTorch.
    | pytest | kb-test- | check\ (onnx$|pytorch|traces)   # make test runs them.
    | FILE | CASES | >\ tuned/                            # They need the reader's own files.
    """,
    re.VERBOSE,
)
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
ENV = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "KB_BUILD": str(BUILD)}


def runnable(page):
    lines = [line for line in commands(page) if not NOT_RUN.search(line)]
    return [] if all(line.startswith("export ") for line in lines) else lines


def run_page(page, folder):
    """In order, in one shell, in what looks like a built checkout. Returns what they print."""
    for name in ("cases", "python", "test"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(BUILD)
    (folder / ".venv").symlink_to(sys.prefix)
    # The last --budget counts.
    script = re.sub(r"(--budget \S+|--tune)", r"\1 --budget 0.3", "\n".join(runnable(page)))
    env = {
        **os.environ,
        "PATH": os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]]),
        "KB_BUILD": str(BUILD),
        "LIT_OPTS": shlex.join(["--param", f"build={BUILD}", "--skip-test-time-recording"]),
        "CUDA_VISIBLE_DEVICES": "",
    }
    shell = ["bash", "-exo", "pipefail", "-c", script]
    done = subprocess.run(
        shell, cwd=folder, env=env, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in {"README.md", *RUN_ELSEWHERE} and runnable(page)]
)
def test_commands_run(page, tmp_path):
    run_page(page, tmp_path)


def test_the_readmes_commands_give_what_it_says(tmp_path):
    printed = " ".join(run_page("README.md", tmp_path).split())
    (fused,) = blocks("README.md", "mlir")
    assert " ".join(fused.split()) in printed
    assert "mma.sync" in printed
    assert "Passed: 1 " in printed
    assert len(list(tmp_path.glob("results/*.record.json"))) == 2


def test_the_readmes_python():
    """torch_tests runs the other example."""
    (example,) = [text for text in blocks("README.md", "python") if "torch" not in text]
    exec(example, {})


@functools.cache
def output_of(*command):
    return subprocess.run(command, env=ENV, capture_output=True, text=True, check=True).stdout


def sources(folder):
    return "".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.py"))


def help_for(words):
    """The text that names a command's flags, or None if it is not one of kb's."""
    tool, *rest = Path(words[0]).name, *words[1:]
    if tool == "kb-run" and rest[:1] == ["db"]:
        return output_of(KB_RUN, "db", "--help")
    if tool in ("kb-run", "kb-opt"):
        return output_of(BUILD / "bin" / tool, "--help-hidden")
    if tool == "kb":
        rest = ["-m", "kb", *rest]
    elif not (tool.startswith("python") and rest[:1] == ["-m"] and rest[1].startswith("kb")):
        return None
    module, verb = rest[1], [word for word in rest[2:3] if re.fullmatch("[a-z][a-z-]+", word)]
    path = ROOT.joinpath("python", *module.split("."))
    # These two import PyTorch before they read their arguments.
    if module == "kb_bench.models":
        text = sources(path)
    elif module == "kb_bench.host_cost":
        text = path.with_suffix(".py").read_text(encoding="utf-8")
    else:
        text = output_of(sys.executable, "-m", module, *verb, "--help")
    assert all(word in text for word in verb), words
    return text


def simple_commands(page):
    """Each as its words, without the variables that are set before it."""
    for line in [*commands(page), *spans(page)]:
        for part in re.split(r"&&| \| ", re.sub(r" #.*", "", line)):
            words = re.sub(r"^\s*([A-Z_]+=\S+ +)+", "", part).split()
            if len(words) > 1:
                yield words


# The tutorial's plugin adds a flag.
@pytest.mark.parametrize("page", [page for page in PAGES if page != "first-pass.md"])
def test_flags_and_targets_exist(page):
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    targets = " ".join(re.findall(r"^([a-z][\w -]*):", makefile, re.MULTILINE)).split()
    for words in simple_commands(page):
        if words[0] == "make":
            assert all(word in targets for word in words[1:] if "=" not in word), words
        elif text := help_for(words):
            assert set(re.findall(FLAG, " ".join(words))) <= set(re.findall(FLAG, text)), words


def test_named_build_targets_exist():
    rules = (BUILD / "build.ninja").read_text(encoding="utf-8")
    text = " ".join(path.read_text(encoding="utf-8") for path in PAGES.values())
    named = set(re.findall(r"(?:build/bin/|ninja -C build )([\w-]+)", text))
    assert "kb-run" in named
    assert [name for name in named if f"\nbuild {name}: phony" not in rules] == []


def test_flags_that_stand_alone_belong_to_some_tool():
    helps = [output_of(tool, "--help-hidden") for tool in (KB_RUN, KB_OPT)]
    packages = [sources(folder) for folder in (ROOT / "python").glob("kb*")]
    known = set(re.findall(FLAG, " ".join([*helps, *packages])))
    for page in PAGES:
        alone = " ".join(span for span in spans(page) if span.startswith("--"))
        assert set(re.findall(FLAG, alone)) <= known, page


def test_every_flag_of_kb_run_is_described():
    flags = set(re.findall(rf"^  ({FLAG})", output_of(KB_RUN, "--help"), re.MULTILINE))
    described = set(re.findall(FLAG, prose("kb-run.md")))
    assert flags - described == {"--help", "--help-list", "--version"}
