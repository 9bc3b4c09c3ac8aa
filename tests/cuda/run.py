"""Runs the bundle of scripts/test-gpu. It goes on after a failure, and writes one report.

Each test has a process and a time limit of its own, so that a crash, a hang or a faulted context
costs no other test.

usage: python3 run.py [--stand-in] [REPORT]      REPORT is report.txt by default
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TEST_SECONDS = 90
BENCHMARK_SECONDS = 300

DOCTOR = (
    "import os, tensorbroker; tensorbroker.local_daemon();"
    "exit(os.system('tbctl doctor --timeout 60') != 0)"
)
HAS_OPENCL = (
    "import ctypes as c; count = c.c_uint();"
    "c.CDLL('lib/libOpenCL.so.1').clGetPlatformIDs(0, None, c.byref(count)); exit(not count.value)"
)
LIST_CHECKS = (
    "import unittest, python_checks as checks;"
    "[print(each.id().split('.', 1)[1])"
    " for group in unittest.defaultTestLoader.loadTestsFromModule(checks) for each in group]"
)
# Memory can be lost between processes only if persistence is off and nothing else has the GPU open.
STATE = "nvidia-smi; nvidia-smi --query-gpu=persistence_mode,compute_mode --format=csv"


class Report:
    def __init__(self, path, environment):
        self._path, self._environment = path, environment
        self._verdicts, self._details = [], []
        self.failed = False

    def run(self, seconds, command):
        """Whether it succeeded in time, and what it printed."""
        options = {"cwd": HERE, "env": self._environment, "start_new_session": True}
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(command, stdout=log, stderr=log, **options)
            except OSError as error:
                return False, str(error)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            ending = "\nIt ran out of time." if process.returncode is None else ""
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            return process.returncode == 0, log.read().decode(errors="replace") + ending

    def step(self, name, seconds, *command, runs=True):
        start = time.monotonic()
        passed, output = self.run(seconds, command) if runs else (True, "It does not load here.")
        skipped = not runs or "[  SKIPPED ]" in output or "OK (skipped=" in output
        verdict = "FAILED" if not passed else "skipped" if skipped else "passed"
        self.add(verdict, f"{name}, {time.monotonic() - start:.0f} s", output)
        return output

    def add(self, verdict, name, output):
        self.failed |= verdict == "FAILED"
        self._verdicts.append(f"{verdict:8}{name}")
        self._details.append(f"\n== {name}\n{output}")
        print(self._verdicts[-1], flush=True)
        self._path.write_text("\n".join(self._verdicts + self._details))

    def listing(self, name, *command):
        """The lines that a command prints, or none if it fails or prints none."""
        passed, output = self.run(TEST_SECONDS, command)
        if passed and output.strip():
            return output.splitlines()
        self.add("FAILED", f"listing {name}", output)
        return []

    def googletest(self, program, pattern="*", runs=True):
        if not runs:
            self.step(f"{program} {pattern}", 0, runs=False)
            return
        suite = ""
        chosen = f"--gtest_filter={pattern}"
        for line in self.listing(program, program, "--gtest_list_tests", chosen):
            word = line.split("#")[0].strip()
            if line.startswith(" "):
                self.step(suite + word, TEST_SECONDS, program, f"--gtest_filter={suite}{word}")
            else:
                suite = word


def main():
    stand_in = ["--stand-in"] if "--stand-in" in sys.argv else []
    path = Path(next((each for each in sys.argv[1:] if each not in stand_in), "report.txt"))
    environment = os.environ | {
        "PATH": f"{HERE}/bin:{os.environ['PATH']}",
        "PYTHONPATH": str(HERE / "python"),
        **(
            {"LD_LIBRARY_PATH": str(HERE / "lib/cuda-stand-in")}
            if stand_in
            else {"TENSORBROKER_REAL_GPU": "1"}
        ),
    }
    report, python = Report(path.resolve(), environment), sys.executable
    doctor = report.step(
        "doctor, on " + ("the stand-in" if stand_in else "a GPU"), 40, python, "-c", DOCTOR
    )
    rows = {tuple(line.split()[:2]) for line in doctor.splitlines()}
    vulkan, opencl = ("vulkan", "ok") in rows, report.run(10, [python, "-c", HAS_OPENCL])[0]
    report.add("noted", "the GPU's state", report.run(20, ["sh", "-c", STATE])[1])
    report.googletest("memory_kinds_test", "*ConformanceTest*/Cuda:*ConformanceTest*/Shm")
    report.googletest("cuda_test")
    for check in report.listing("python_checks.py", python, "-c", LIST_CHECKS):
        if "Checks.test_" in check:  # Not a warning of torch's.
            report.step(check, TEST_SECONDS, python, "python_checks.py", check)
    report.step("benchmark", BENCHMARK_SECONDS, python, "bench.py", *stand_in)
    report.googletest("memory_kinds_test", "*ConformanceTest*/Vulkan", runs=vulkan)
    report.googletest("vulkan_test", runs=vulkan)
    report.googletest("opencl_test", runs=opencl)
    print("The report is", path)
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
