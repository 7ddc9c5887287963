"""kb outside its checkout: installed by CMake, and from the wheel of `make wheel`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import BUILD, CASES, ROOT, assert_all_passed, kb_run
from kb.commands import main


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=900, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bare_environment():
    kept = {name: os.environ[name] for name in ("KB_DB", "XDG_CACHE_HOME")}
    return {**kept, "PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on the path")
def test_a_c_program_finds_the_installed_package_after_a_move(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    source, build = ROOT / "python/tests/consumer", tmp_path / "build"
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "consumer", env=bare_environment()) == "0 0 1 2\n"
    assert run(prefix / "bin/kb-run", "--version", env=bare_environment()).startswith("kb ")
    shutil.rmtree(prefix)


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on the path")
def test_a_sqlite_without_a_soname_can_move_with_the_binaries(tmp_path):
    # Under its real name, a conda compiler's search path would find the real one first.
    library = tmp_path / "toolchain/libstand_in.so"
    library.parent.mkdir()
    (tmp_path / "sqlite.c").write_text("int answer(void) { return 0; }")
    (tmp_path / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.22)
project(user C)
include("{ROOT}/cmake/Sqlite.cmake")
add_executable(main main.c)
target_link_libraries(main PRIVATE KBSqlite)""")
    run(os.environ.get("CC", "cc"), "-shared", "-fPIC", tmp_path / "sqlite.c", "-o", library)
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DSQLite3_LIBRARY={library}")
    run("cmake", "--build", build)
    moved = library.parent.rename(tmp_path / "moved")
    run(build / "main", env={"LD_LIBRARY_PATH": str(moved)})


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not on the path")
def test_vendored_libraries_stay_apart_and_come_with_notices(tmp_path):
    for component in ("core", "vendored"):
        run("cmake", "--install", BUILD, "--prefix", tmp_path, "--component", component, "--strip")
    script = f"""import ctypes; ctypes.CDLL("{tmp_path}/lib/libkb.so")
import sqlite3
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "sqlite3.so" in line}})"""
    alone = run(sys.executable, "-c", script.partition("\n")[2]).split()
    both = run(sys.executable, "-c", script).split()
    assert [Path(path).parent for path in set(both) - set(alone)] == [tmp_path / "lib"]
    assert set(alone) < set(both)
    notices = {path.parent.name for path in tmp_path.glob("share/kb/notices/*/*")}
    assert notices >= {"libLLVMSupport", "libMLIRIR", "json", "libdevice", "libzstd", "libstdc++"}
    shutil.rmtree(tmp_path)


def test_no_library_is_loaded_from_the_working_folder(tmp_path):
    for name in ("libc.so.6", "libz.so.1"):
        (tmp_path / name).write_text("not a library")
    for tool in ("kb-run", "kb-opt"):
        assert run(BUILD / "bin" / tool, "--version", cwd=tmp_path)


def test_the_wheel_tunes_a_case_file_in_a_fresh_environment(tmp_path):
    wheels = list(BUILD.glob("dist/*.whl"))
    if not wheels:
        pytest.skip("run `make wheel` first")
    assert wheels[0].match("kb_compiler-*-py3-none-manylinux_*_x86_64.whl")
    home = tmp_path / "fresh"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", *wheels)
    shutil.copy(CASES / "demo/compress.json", tmp_path)
    shutil.copy(ROOT / "test/Compiler/example.mlir", tmp_path)

    def tool(name, *args):
        return run(home / "bin" / name, *args, cwd=tmp_path, env=bare_environment())

    report = tool("kb", "doctor")
    for subject in ("library", "kb-run", "libdevice"):
        assert f"ok     {subject:11}{home}" in report
    lines = tool("kb-run", "compress.json", "--tune", "--budget", "1", "--format", "jsonl")
    rows = [json.loads(line) for line in lines.splitlines()]
    assert_all_passed(rows)
    assert all(row["tuning"] for row in rows)
    assert "kb.kernel" in tool("kb-opt", "example.mlir", "--kb-fuse")
    assert "LLVM version 22" in tool("kb-lsp-server", "--version")
    facts = """from importlib import metadata, resources
(entry,) = metadata.entry_points(group="torch_dynamo_backends")
files = resources.files("kb")
print(entry.name, entry.value, [(files / n).is_file() for n in ("py.typed", "results/page.js")])"""
    assert tool("python", "-c", facts) == "kb kb.torch:backend [True, True]\n"
    shutil.rmtree(home)


def test_the_doctor_says_what_to_do(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KB_CUDA_DRIVER", str(tmp_path / "no-driver.so"))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "absent driver     no CUDA driver was found" in report
    assert "ok     sim        the simulator; a test kernel ran" in report

    (tmp_path / "file").touch()
    broken = {"KB_PTXAS": "/nowhere/ptxas", "KB_LIBDEVICE": "", "KB_DB": f"{tmp_path}/file/db"}
    for variables, subjects in [
        (broken, ["assembler", "libdevice", "database"]),
        ({"KB_BUILD": str(tmp_path)}, ["library"]),
    ]:
        env = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **variables}
        command = [sys.executable, "-m", "kb", "doctor"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 1
        lines = [line.split() for line in done.stdout.splitlines()]
        assert [words[1] for words in lines if words[0] == "BROKEN"] == subjects


def test_an_assembler_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    old = tmp_path / "ptxas"
    old.write_text("""#!/bin/sh
[ "$1" = --version ] && exec echo 'Cuda compilation tools, release 12.1, V12.1.105'
echo "Unsupported .version 8.3; current version is '8.1'" >&2; exit 255""")
    old.chmod(0o755)
    monkeypatch.setenv("KB_PTXAS", str(old))
    done = kb_run(CASES / "graphs/softmax.mlir", "--export", tmp_path / "out")
    assert (done.returncode, "holds only PTX" in done.stderr) == (0, True)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    report = run(sys.executable, "-m", "kb", "doctor")
    assert f"absent assembler  {old} (Cuda compilation tools, release 12.1" in report
    assert "cannot take kb's PTX, so the driver assembles" in report
