"""The Python and the config in README.md and docs/, as they stand there."""

import re
import sys

import numpy as np
import pytest
from snippets import snippets
from support import BUILD, PATIENCE, ROOT, run

import tensorbroker


def test_the_python_page_works_as_written(client, start):
    code = {name: snippet.code for name, snippet in snippets("python").items()}
    reader = start([sys.executable, "-c", code.pop("python.1")])

    def capture_into(array):
        names["camera"].wait_for_subscribers(timeout=PATIENCE)
        array[...] = 7

    names = {"np": np, "tensorbroker": tensorbroker, "client": client, "capture_into": capture_into}
    exec(code.pop("python.streams.1"), names)
    assert reader.communicate(timeout=PATIENCE)[0].splitlines()[-1] == "100 7.0"
    assert reader.returncode == 0
    assert np.asarray(client.open("weights")).sum() == 1000 * 512

    prelude = "import numpy as np, tensorbroker; client = tensorbroker.connect()\n"
    start([sys.executable, "-c", prelude + code.pop("python.request_and_reply.1")])
    asked = run([sys.executable, "-c", prelude + code.pop("python.request_and_reply.2")])
    assert asked == "[0. 1. 4. 9.]"
    own = run([sys.executable, "-c", code.pop("python.a_daemon_of_your_own.1")])
    assert own == "['x', 'id']"
    assert run([sys.executable, "-c", code.pop("README.1")]) == "(1000, 512)"
    code = {
        name: each for name, each in code.items() if not name.startswith(("recipes", "tutorial"))
    }
    del code["models.in_torch.1"], code["models.dataloader.1"]  # test_torch.py runs them.
    del code["python.forwarding.1"]  # And test_forward.py this.
    del code["recording.the_format.1"]  # And test_recordings.py this.
    del code["cuda.python.1"]  # And tests/cuda/python_checks.py has the same calls, for a GPU.
    assert not code, "these snippets need a test"


def test_each_recipe_prints_what_it_says(client, capsys):
    recipes = [each.code for name, each in snippets("python").items() if name.startswith("recipes")]
    names = {}
    for recipe in recipes:
        exec(recipe, names)
        said = re.findall(r"^print.*  # (.*)", recipe, re.M)
        assert capsys.readouterr().out.splitlines() == said
    names["camera"].close()
    names["test_a_frame_arrives_whole"](None)


def test_each_link_and_file_that_a_page_names_is_there():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        prose = re.sub(r"`[^`]*`", "", text)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"
        for path in re.findall(r"`((?:client|daemon|shm|tests|scripts)/[\w./-]+)`", text):
            assert (ROOT / path).exists(), f"{page.name} names {path}"


@pytest.mark.parametrize("name", snippets("textproto"))
def test_the_daemon_takes_each_config(name):
    command = [BUILD / "bin/tensorbrokerd", "--check-config", "--config", "/dev/stdin"]
    assert run(command, input=snippets("textproto")[name].code) != run(command, input="")


def test_each_cpp_snippet_is_compiled():
    source = (ROOT / "tests/docs/snippets_test.cc").read_text()
    assert set(re.findall(r'#include "(.*)\.inc"', source)) == snippets("cpp").keys()
