"""Configures lit. To run some of the tests: .venv/bin/lit -v test/Dialect"""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import lit.formats

if not hasattr(config, "kb_build_dir"):
    # lit was given a path under test/, so the build's settings are still to be read.
    build = lit_config.params.get("build", Path(__file__).parent.parent / "build")
    lit_config.load_config(config, str(Path(build) / "test" / "lit.site.cfg.py"))
else:
    source_dir = Path(config.kb_source_dir)
    build_dir = Path(config.kb_build_dir)
    data_dir = Path(os.environ.get("KB_DATA", source_dir.parent / "shared" / "data")).absolute()

    config.name = "kb"
    config.test_format = lit.formats.ShTest()
    config.suffixes = [".mlir", ".test"]
    config.excludes = ["Inputs"]
    config.test_source_root = str(source_dir / "test")
    config.test_exec_root = str(build_dir / "test")

    config.substitutions += [
        ("%cases", str(source_dir / "cases")),
        ("%data", str(data_dir)),
        ("%python", sys.executable),
    ]
    if data_dir.is_dir():
        config.available_features.add("data")
    if (build_dir / "libexec" / "kb" / "ptxas").exists():
        config.available_features.add("ptxas")

    scratch = tempfile.mkdtemp(prefix="kb-lit-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    config.environment.update(
        PATH=os.pathsep.join([str(build_dir / "bin"), *config.llvm_tool_dirs, os.environ["PATH"]]),
        # Tests see neither the user's stored results nor a GPU.
        KB_DB=str(Path(scratch) / "tuning.sqlite"),
        XDG_CACHE_HOME=scratch,
        CUDA_VISIBLE_DEVICES="",
    )
