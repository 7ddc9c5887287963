"""kb-run --export, and the example that links two exports into one program."""

import json
import os
import re
import shlex
import struct
import subprocess

import numpy as np
import pytest

from helpers import BUILD, KB_RUN, ON_GPU, ROOT, case, kb_run, run_jsonl, write_cases

EXAMPLE = ROOT / "examples" / "export"
MOCK = BUILD / "mock"
HAS_PTXAS = (BUILD / "libexec" / "kb" / "ptxas").exists()
X = np.arange(-300, 300, dtype=np.float32)
STRICT = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def relu(folder, *names):
    cases = [case(name, {"X": X}, {"Y": np.maximum(X, 0)}) for name in names]
    return write_cases(folder, "onnx.Relu", cases)


def run(*command, **env):
    hidden = {} if ON_GPU else {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **hidden, **env},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def succeed(*command, **env):
    done = run(*command, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def documented(start, folder):
    """The commands of docs/export.md that begin so, with their files in `folder`."""
    lines = (ROOT / "docs" / "export.md").read_text().splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(start)]
    assert commands
    places = {"kb-run": KB_RUN, "out": folder, "build/example": folder}
    return [
        [str(places.get(word, word)).replace("$PWD/build", str(BUILD)) for word in command]
        for command in commands
    ]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    for command in documented("cmake", folder):
        succeed(*command)
    return folder / "example"


def test_the_example_builds_with_no_toolkit_and_needs_a_gpu(example):
    assert "libcu" not in succeed("ldd", example).stdout
    done = run(example)
    if ON_GPU:
        assert (done.returncode, done.stdout) == (0, "layer: right\nkeep: right\n")
    else:
        assert done.returncode == 2
        assert re.match("error: (no CUDA driver was found|cuInit)", done.stderr)


@pytest.mark.skipif(not (MOCK / "libcuda.so.1").exists(), reason="the mock needs cuda.h")
def test_the_example_notices_a_driver_whose_kernels_do_nothing(example, tmp_path):
    expected = (1, "layer: WRONG\nkeep: WRONG\n")
    done = run(example, LD_LIBRARY_PATH=str(MOCK))
    assert (done.returncode, done.stdout) == expected, done.stderr
    done = run(EXAMPLE / "run.sh", KB_RUN, tmp_path, "--gpu=H100 PCIe", LD_LIBRARY_PATH=str(MOCK))
    assert done.returncode == 1, done.stderr
    assert done.stdout.endswith(expected[1])


def test_the_documented_export_gives_code_for_the_named_gpu(tmp_path):
    (command,) = documented("kb-run examples/export/model.mlir --gpu", tmp_path)
    assert "NVIDIA A100-SXM4-80GB (sm_80, 108 multiprocessors)" in succeed(*command).stderr
    assert "\n.target sm_80\n" in (tmp_path / "kbx_keep.0.ptx").read_text()
    if HAS_PTXAS:
        assert (tmp_path / "kbx_keep.0.cubin").read_bytes().startswith(b"\x7fELF")
    header = (tmp_path / "kbx_keep.h").read_text()
    assert '//   2: output "output", float32 [32768], axis 0 cut by 3\n' in header
    assert "#define KBX_FORMAT_VERSION 1\n" in header


def test_names_stay_text_and_never_collide(tmp_path):
    names = ['../"*/\n#error ??/', "a-b", "A_b", "a b", "program", "\u00e9"]
    out = tmp_path / "out"
    rows = run_jsonl(relu(tmp_path, *names), "--export", out, "--arch", "sm_89")
    headers = [row["export"] for row in rows]
    assert len(set(headers)) == len(names)
    assert all(re.fullmatch(r"kbx_[a-z0-9_]+\.[\w.]+", path.name) for path in out.iterdir())
    main = tmp_path / "main.c"
    main.write_text(
        "".join(f'#include "{h}"\n' for h in headers) + "int main(void) { return 0; }\n"
    )
    succeed("cc", *STRICT, main, *out.glob("*.c"), "-ldl", "-o", tmp_path / "main")


def test_configs_come_from_the_database_entries_of_that_gpu(tmp_path):
    cases, db = relu(tmp_path, "r"), tmp_path / "tuning.db"
    run_jsonl(cases, "--device", "sim", "--tune", "--budget", "1", "--db", db)
    entry = json.loads(kb_run("db", "export", "--db", db).stdout.splitlines()[0])
    config = "threads=96,vector=2,items=3"
    entry.update(device="Some GPU/sm_90a/132", config=config, us=1.0)
    (tmp_path / "entry.jsonl").write_text(json.dumps(entry))
    assert kb_run("db", "import", tmp_path / "entry.jsonl", "--db", db).returncode == 0

    def export(gpu):
        (row,) = run_jsonl(cases, "--export", tmp_path, "--gpu", gpu, "--db", db)
        assert row["status"] == "passed"
        return row["config_source"], config in (tmp_path / "kbx_r.c").read_text()

    assert export("Some GPU/sm_90a/132") == ("database", True)
    assert ".maxntid 96" in (tmp_path / "kbx_r.0.ptx").read_text()
    assert export("H200") == ("default", False)


def test_a_wrong_case_is_not_exported_and_an_unchecked_one_says_so(tmp_path):
    out = tmp_path / "out"
    wrong = write_cases(tmp_path, "onnx.Neg", [case("wrong", {"X": X}, {"Y": X})])
    assert kb_run(wrong, "--export", out).returncode == 1
    assert not list(out.iterdir())
    for stale in ("kbx_big.1.ptx", "kbx_big.1.cubin", "kbx_big.weights"):
        (out / stale).touch()
    done = kb_run(relu(tmp_path, "big"), "--export", out, "--max-work", "10")
    assert done.returncode == 0
    assert "it is exported unchecked" in done.stderr
    left = {path.name for path in out.iterdir()} - {"kbx_big.0.cubin"}
    assert left == {"kbx_big.h", "kbx_big.c", "kbx_big.0.ptx"}


def test_a_graph_files_weights_go_with_it(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [600], "data_offsets": [0, X.nbytes]}})
    stored = struct.pack("<Q", len(header)) + header.encode() + X.tobytes()
    (tmp_path / "m.safetensors").write_bytes(stored)
    (tmp_path / "m.mlir").write_text("""
        !v = tensor<600xf32>
        module attributes {kb.weights = "m.safetensors"} {
          func.func @m(%x: !v, %w: !v {kb.constant}) -> !v {
            %y = kb.op "onnx.Mul"(%x, %w) : (!v, !v) -> !v
            return %y : !v
          }
        }""")
    assert kb_run(tmp_path / "m.mlir", "--export", tmp_path).returncode == 0
    weights = (tmp_path / "kbx_m.weights").read_bytes()
    assert weights[:8] == b"KBXW" + struct.pack("<I", 1)
    assert weights[16:].startswith(X.tobytes())
    assert '1: input "w", float32 [600], in the weights' in (tmp_path / "kbx_m.h").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "H1000"], "--gpu: unknown GPU 'H1000', must be PRODUCT/ARCH/MULTIPROCESSORS or"),
        (["--gpu", "X/sm_90a/0"], "must end in a number of multiprocessors"),
        (["--gpu", "X/sm_70/80"], "unknown architecture 'sm_70'"),
        (["--gpu", "H100", "--arch", "sm_80"], "cannot go with --arch"),
        (["--gpu", "H100", "--tune"], "--export goes with --tune only on a GPU"),
        (["--shrink"], "--export cannot go with --shrink"),
    ],
)
def test_flags_that_cannot_work_are_refused(tmp_path, flags, message):
    done = kb_run(relu(tmp_path, "r"), "--export", tmp_path, *flags)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_documented_graph_and_c_work_as_shown(tmp_path):
    def block(page, language):
        return (ROOT / "docs" / page).read_text().split(f"```{language}\n")[1].split("```")[0]

    (tmp_path / "step.mlir").write_text(block("runtime.md", "mlir"))
    succeed(KB_RUN, tmp_path / "step.mlir", EXAMPLE / "model.mlir", "--export", tmp_path)
    header = (tmp_path / "kbx_step.h").read_text()
    assert "float32 [8, 4], strides [1, 8]\n" in header
    assert "float32 [8, 4], may replace 2\n" in header
    include, body = block("export.md", "c").split("\n", 1)
    function = f"void f(void *x, void *w, void *y, void *stream) {{{body}}}"
    (tmp_path / "use.c").write_text(f"#include <stdio.h>\n{include}\n{function}\n")
    succeed("cc", *STRICT, "-fsyntax-only", tmp_path / "use.c", tmp_path / "kbx_layer.c")
