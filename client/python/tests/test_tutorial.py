"""docs/tutorial.md as it is written, after its installation."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import environment
from snippets import snippets
from support import BUILD, PATIENCE

# A reader takes some seconds between commands. The test waits for what would happen in them.
PAUSES = {
    "recorder=$!": "[[ $(tbctl streams --json) == *record* ]] && (($(stat -c%s run.mcap) > 4000))",
    "kill -KILL $model": "[[ $(tbctl clients --json) != *model* ]]",
    "kill $camera": "[[ $(tbctl clients --json) != *camera* ]]",
    "tbctl rm weights": "[[ $(tbctl ls --json) != *holders* ]]",
}


def of_tutorial(language):
    return [each.code for name, each in snippets(language).items() if name.startswith("tutorial.")]


@pytest.mark.commands
def test_the_tutorial_works_as_written(tmp_path):
    for program in of_tutorial("python"):
        (tmp_path / re.match(r"# (\w+\.py)\n", program)[1]).write_text(program)
    script = "".join(of_tutorial("sh"))
    for line, condition in PAUSES.items():
        assert script.count(line) == 1
        script = script.replace(line, f"{line}\nuntil {condition}; do sleep 0.1; done")
    path = f"{BUILD}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with (tmp_path / "output").open("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script + "wait $daemon"],
            cwd=tmp_path,
            env=environment() | {"PATH": path},
            stdout=output,
            start_new_session=True,
        )
        try:
            assert shell.wait(2 * PATIENCE) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            output.seek(0)
            print(printed := output.read())
    assert "[0.25 0.5  0.25] writable: False" in printed
    assert "row 200 has [255 255 255]" in printed
    assert re.search(r"^camera: [1-9]\d* frames", printed, re.M)
    assert re.search(r"^charged +0 B", printed, re.M)
    assert (tmp_path / "frame.png").read_bytes().startswith(b"\x89PNG")
