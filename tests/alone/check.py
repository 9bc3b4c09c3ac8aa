"""Compiles each file by itself, with no output. scripts/test-alone runs this.

Nearly all of that time would go on headers. So files are sorted into a tree by the headers that
they share, with a precompiled header at each branch. A file is given only headers that it includes
itself, and so a missing #include still shows.

usage: check.py COMPILER COMPILE_COMMANDS FILE...
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path

LEAST_GAIN = 12  # For a precompiled header: its weight, times the parses of it that are saved.
PROJECT_FOLDERS = [Path(), *Path().glob("*/include"), *Path().glob("client/*/include")]


def all_flags(commands: Path) -> list[str]:
    """The folders and definitions of every target. Full Protobuf's headers stand in for lite's."""
    flags: dict[str, str] = {}
    for entry in json.loads(commands.read_text()):
        if "nanobind-static" in entry["command"]:  # It is not ours, and hides part of its header.
            continue
        for word in shlex.split(entry["command"].replace("-isystem ", "-isystem")):
            if word.startswith(("-I", "-isystem", "-D")):
                flags.setdefault(word.split("=")[0], word)
    return sorted(flags.values(), key=lambda flag: flag.endswith("generated_lite"))


@cache
def headers_of(file: Path) -> tuple[str, ...]:
    """What it includes, itself or through our headers, before any condition or definition."""
    text = re.sub(r"#ifndef (\w+)\n#define \1\n", "", file.read_text(), count=1)
    start = re.split(r"^#(?:if|define)", text, maxsplit=1, flags=re.M)[0]
    found: list[str] = []
    for name in re.findall(r'^#include [<"](.+\.h|.+\.hpp|\w+)[>"]', start, re.M):
        for folder in PROJECT_FOLDERS:
            if (folder / name).is_file():
                found += headers_of(folder / name)
        if name.endswith(".pb.h"):
            found.append("google/protobuf/message.h")
        found.append(name)
    return tuple(dict.fromkeys(found))


def weight(header: str) -> int:
    """About how long it takes to parse. The standard headers come with the others."""
    if header.startswith(("absl/status", "gmock/", "google/", "grpcpp/", "gtest/", "nanobind/")):
        return 8
    return 1 if header.endswith(".h") and "/" in header else 0


class Checker:
    def __init__(self, compiler: list[str], work: Path) -> None:
        self.compiler = compiler
        self.work = work
        self.pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self.jobs: list[Future[bool]] = []

    def compile(self, source: Path, base: Future[bool] | None, *options: str) -> Future[bool]:
        def run() -> bool:
            if base is not None and not base.result():  # It was submitted earlier.
                return False
            return subprocess.run([*self.compiler, *options, source]).returncode == 0

        self.jobs.append(self.pool.submit(run))
        return self.jobs[-1]

    def check(
        self, files: list[Path], given: set[str], base: Future[bool] | None, *with_base: str
    ) -> None:
        """`base` makes the precompiled header that has `given`, which all of `files` include."""
        while True:
            counts = Counter(name for file in files for name in set(headers_of(file)) - given)
            gains = {name: (count - 1) * weight(name) for name, count in sorted(counts.items())}
            next_header = max(gains, key=gains.__getitem__, default="")
            if gains.get(next_header, 0) < LEAST_GAIN:
                break
            group = [file for file in files if next_header in headers_of(file)]
            files = [file for file in files if file not in group]
            shared = [n for n in headers_of(group[0]) if all(n in headers_of(f) for f in group)]
            prefix = self.work / f"{len(self.jobs)}.h"
            prefix.write_text("".join(f'#include "{name}"\n' for name in shared))
            output = f"{prefix}.pch"
            made = self.compile(
                prefix, base, *with_base, "-fpch-instantiate-templates", "-o", output
            )
            self.check(group, set(shared), made, "-include-pch", output)
        for file in files:
            self.compile(file, base, *with_base, "-o", os.devnull)


def main(compiler: str, commands: str, *files: str) -> int:
    # As headers, so that the templates which they call are checked but not instantiated.
    command = [compiler, "-std=c++20", "-w", "-xc++-header", *all_flags(Path(commands))]
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(command, Path(work))
        checker.check([Path(file) for file in files], set(), None)
        failures = sum(not job.result() for job in checker.jobs)
    print(f"{failures} failures" if failures else f"Each of {len(files)} files compiles alone.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
