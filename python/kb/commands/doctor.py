"""Say which library, driver, GPUs and assembler kb found, and what to do about what is missing.

It also compiles and runs a small kernel on each device. The exit status is 1 if something is
broken; a machine with no GPU, or with no optional package, is not.
"""

import argparse
import ctypes
import os
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import kb
from kb import _native
from kb._install import find

_PACKAGES = {"numpy": "NumPy arrays", "torch": "torch.compile", "onnx": "ONNX models"}


class _Finding(NamedTuple):
    state: Literal["ok", "absent", "BROKEN"]
    subject: str
    text: str
    advice: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _version_of(program: str | Path) -> str:
    """Raises `OSError` unless the program runs."""
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, timeout=60, check=True
        )
    except subprocess.SubprocessError as error:
        raise OSError(f"{error} {getattr(error, 'stderr', None) or ''}".strip()) from None
    lines = done.stdout.splitlines() or [""]
    return next((line for line in lines if "release" in line), lines[0])


def _check_assembler(chosen: str, installed: list[str]) -> _Finding:
    advice = "pip install nvidia-cuda-nvcc, install a newer CUDA toolkit, or set KB_PTXAS."
    text = "the driver assembles PTX, more slowly"
    if not installed:
        return _Finding("absent", "assembler", text, advice)
    path = chosen or installed[0]
    try:
        found = f"{path} ({_version_of(path)})"
    except OSError as error:
        return _Finding("BROKEN", "assembler", str(error), advice)
    if chosen:
        return _Finding("ok", "assembler", found)
    return _Finding("absent", "assembler", f"{found} cannot take kb's PTX, so {text}", advice)


def _check_tools(system: dict[str, Any]) -> Iterator[_Finding]:
    try:
        _version_of(path := kb.tool_path("kb-run"))
        yield _Finding("ok", "kb-run", str(path))
    except (kb.Error, OSError) as error:
        yield _Finding("BROKEN", "kb-run", str(error), "Tuning needs it: install kb again.")
    yield _check_assembler(system["assembler"], system["installed_assemblers"])
    if os.path.isfile(path := system["libdevice"]):
        yield _Finding("ok", "libdevice", path)
    else:
        text = f"{path or 'libdevice.10.bc'} is missing, so math functions fail on a GPU"
        yield _Finding("BROKEN", "libdevice", text, "pip install nvidia-nvvm, or set KB_LIBDEVICE.")


def _check_database(path: str, error: str) -> _Finding:
    existing = next(p for p in (Path(path), *Path(path).absolute().parents) if os.path.exists(p))
    if not os.access(existing, os.W_OK) or existing.is_dir() == (existing == Path(path)):
        error = f"{path} cannot be written"
    if error:
        return _Finding("BROKEN", "database", error, "Set KB_DB to another file.")
    return _Finding("ok", "database", path)


def _try_kernel(device: str, text: str) -> _Finding:
    """It uses no array library, since none need be installed."""
    values, results = (ctypes.c_float * 4)(-2, -1, 1, 2), (ctypes.c_float * 4)()
    try:
        graph = kb.Graph()
        graph.output(*graph.call("onnx.Relu", graph.input(kb.TensorSpec("float32", (4,)))))
        program = graph.compile(device, db="none")
        program._run_on_host([ctypes.addressof(values), ctypes.addressof(results)], None)
    except kb.Error as error:
        return _Finding("BROKEN", device, f"{text}: {error}")
    if list(results) != [0, 0, 1, 2]:
        return _Finding("BROKEN", device, f"{text}: a test kernel gave {list(results)}")
    return _Finding("ok", device, f"{text}; a test kernel ran")


def _check_devices(system: dict[str, Any]) -> Iterator[_Finding]:
    if error := system.get("driver_error"):
        advice = (
            "For a GPU, install NVIDIA's driver for CUDA 12 or later, pass the GPU into the "
            "container, and check CUDA_VISIBLE_DEVICES. Until then kernels run on the simulator."
        )
        yield _Finding("absent", "driver", error, advice)
    elif not system["gpus"]:
        yield _Finding("absent", "driver", "it sees no GPU", "Check CUDA_VISIBLE_DEVICES.")
    for version in {gpu["driver"] for gpu in system["gpus"] if "driver" in gpu}:
        yield _Finding("ok", "driver", f"for CUDA {version}")
    for gpu in system["gpus"]:
        if "error" in gpu:
            yield _Finding("BROKEN", gpu["id"], gpu["error"], "Hide it with CUDA_VISIBLE_DEVICES.")
            continue
        text = f"{gpu['product']}, {gpu['arch']}, {gpu['memory_bytes'] / 2**30:.0f} GiB"
        yield _try_kernel(gpu["id"], text)
    yield _try_kernel("sim", "the simulator")


def _findings() -> Iterator[_Finding]:
    try:
        library = _native.library()
    except kb.Error as error:
        yield _Finding("BROKEN", "library", str(error))
        return
    yield _Finding(
        "ok", "library", f"{find('lib/libkb_compiler.so')} (kb {library.kb_version().decode()})"
    )
    system = _native.get_json(library.kb_describe_system)
    yield from _check_tools(system)
    yield _check_database(system["database"], system.get("database_error", ""))
    yield from _check_devices(system)
    for package, use in _PACKAGES.items():
        try:
            yield _Finding("ok", package, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield _Finding("absent", package, f"needed for {use}", f"pip install {package}")


def run(args: argparse.Namespace) -> int:
    status = 0
    for finding in _findings():
        print(f"{finding.state:7}{finding.subject:11}{finding.text}", flush=True)
        if finding.advice:
            print(f"{'':18}{finding.advice}")
        status |= finding.state == "BROKEN"
    return status
