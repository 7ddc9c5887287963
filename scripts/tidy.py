"""Runs clang-tidy, and remembers its findings by the content of what it read."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import ROOT, reachable

_FINDING = re.compile(r"^\S+:\d+:\d+: (?:warning|error): .*", re.MULTILINE)


class Tidy:
    def __init__(self, build: Path) -> None:
        self.build = build
        entries = json.loads((build / "compile_commands.json").read_text())
        self.commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
        version = subprocess.check_output(["clang-tidy", "--version"], text=True)
        # The other lines name this machine's processor.
        self.settings = re.findall(r"version \S+", version)[0] + (ROOT / ".clang-tidy").read_text()
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.cache = cache_home / "kb" / "clang-tidy"
        self.cache.mkdir(parents=True, exist_ok=True)

    def check(self, files: Collection[Path], jobs: int) -> Iterator[str]:
        """Yield each finding once. A header is checked through a source that includes it."""
        # These hold projects of their own, which include what only a built kb gives.
        apart = ROOT / "examples", ROOT / "python/tests"
        files = [path for path in files if not any(map(path.is_relative_to, apart))]
        sources = {path for path in files if path.suffix == ".cpp"}
        for source in sorted(sources - self.commands.keys()):
            yield f"{source.relative_to(ROOT)}:1: no target of the build compiles this file"
        sources &= self.commands.keys()
        reached = set().union(*map(self._inputs, sources))
        for header in sorted(path for path in files if path.suffix == ".h"):
            if header not in reached:
                users = [source for source in self.commands if header in self._inputs(source)]
                sources.update(users[:1])
        seen = set()
        with ThreadPoolExecutor(jobs) as pool:
            for findings in pool.map(self._findings, sorted(sources)):
                yield from (finding for finding in findings if finding not in seen)
                seen.update(findings)

    def _inputs(self, source: Path) -> set[Path]:
        words = shlex.split(self.commands[source])
        folders = [Path(word[2:]) for word in words if word.startswith("-I")]
        return reachable(source, [*folders, self.build / "include"]) if source.exists() else set()

    def _portable(self, text: str) -> str:
        return text.replace(str(self.build), "build").replace(f"{ROOT}/", "")

    def _findings(self, source: Path) -> list[str]:
        texts = {self._portable(str(path)): path.read_text() for path in self._inputs(source)}
        key = json.dumps(
            [self.settings, self._portable(self.commands[source]), sorted(texts.items())]
        )
        stored = self.cache / hashlib.sha256(key.encode()).hexdigest()
        if stored.exists():
            return stored.read_text().splitlines()

        command = ["clang-tidy", "--quiet", "-p", str(self.build), str(source)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        findings = _FINDING.findall(self._portable(done.stdout))
        if done.returncode != 0:
            # A crash or a compile error may be the machine's fault, so it is not remembered.
            return findings or [f"{source}:1: clang-tidy failed: {done.stdout}{done.stderr}"]
        partial = stored.with_suffix(f".{os.getpid()}")
        partial.write_text("\n".join(findings))
        partial.replace(stored)
        return findings
