"""Runs the bundle of scripts/test-gpu. It goes on after a failure, and writes one report.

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
TOTAL_SECONDS = 450

DOCTOR = (
    "import os, tensorbroker; tensorbroker.local_daemon();"
    "exit(os.system('tbctl doctor --timeout 60') != 0)"
)
HAS_OPENCL = (
    "import ctypes as c; count = c.c_uint();"
    "c.CDLL('lib/libOpenCL.so.1').clGetPlatformIDs(0, None, c.byref(count)); exit(not count.value)"
)


class Report:
    def __init__(self, path, environment):
        self._path, self._environment = path, environment
        self._deadline = time.monotonic() + TOTAL_SECONDS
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
                process.wait(min(seconds, self._deadline - time.monotonic()))
            ending = "\nIt ran out of time." if process.returncode is None else ""
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            return process.returncode == 0, log.read().decode(errors="replace") + ending

    def step(self, name, seconds, *command, runs=True):
        start = time.monotonic()
        passed, output = self.run(seconds, command) if runs else (True, "It does not load here.")
        self.failed |= not passed
        verdict = "skipped" if not runs else "passed" if passed else "FAILED"
        self._verdicts.append(f"{verdict:8}{name}, {time.monotonic() - start:.0f} s")
        self._details.append(f"\n== {name}\n{output}")
        print(self._verdicts[-1], flush=True)
        self._path.write_text("\n".join(self._verdicts + self._details))
        return output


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
    kinds = "--gtest_filter=*ConformanceTest*/Cuda:*ConformanceTest*/Shm"
    report.step("conformance of cuda and shm", 60, "memory_kinds_test", kinds)
    report.step("kernels, kills and returned memory", 150, "cuda_test")
    report.step("Python and torch", 70, python, "python_checks.py", "-v")
    report.step("benchmark", 120, python, "bench.py", *stand_in)
    kinds = "--gtest_filter=*ConformanceTest*/Vulkan"
    report.step("conformance of vulkan", 30, "memory_kinds_test", kinds, runs=vulkan)
    report.step("Vulkan", 30, "vulkan_test", runs=vulkan)
    report.step("OpenCL", 40, "opencl_test", runs=opencl)
    print("The report is", path)
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
