"""Users' text stays text in all that the commands, the library and the daemon print."""

import json
import subprocess

import pytest
from commands import finished
from support import BUILD

import tensorbroker as tb

pytestmark = pytest.mark.commands

HIDDEN = "\u061c\u200b\u200e\u200f\u2028\u2029\u202a\u202e\u2066\u2069\ufeff"
NAME = f"caméra{HIDDEN}"
SHOWN = "caméra" + ascii(HIDDEN)[1:-1]


def printed(*args):
    result = finished(*args)
    text = result.stdout + result.stderr
    assert not set(text) & set(HIDDEN), text
    return text


@pytest.fixture
def named(client):
    """A client, a name, a tensor, a stream and a subscriber, all called NAME."""
    own = tb.connect(name=NAME)
    own.put(NAME, {NAME: [1], "other": [2]})
    with own.create_stream(NAME + "/s", tb.TensorSpec([1], "int64")) as publisher:
        publisher.publish_copy([1])
        with own.subscribe(NAME + "/s"):
            yield own


def test_tables_metrics_and_errors_show_escapes(named):
    for command in "ls", "ls --names", "streams", "clients", "top --count 1", "metrics":
        assert SHOWN in printed(*command.split()).replace("\\\\", "\\"), command
    for command in ["show", NAME], ["rm", NAME + "?"], ["put", "a", NAME], [NAME]:
        assert SHOWN in printed(*command), command
    assert NAME in named.open_set(NAME).names
    with pytest.raises(tb.Error) as raised:
        named.open(NAME + "?", wait=0)
    assert SHOWN in str(raised.value)


def test_a_services_name_and_its_worker_show_escapes(daemon):
    with tb.connect(name=NAME).serve(NAME):
        assert printed("services").count(SHOWN) == 3
        assert SHOWN in printed("metrics").replace("\\\\", "\\")
        assert json.loads(printed("services", "--json"))["services"][0]["name"] == NAME
    assert SHOWN in printed("call", NAME + "?", __file__)


def test_the_daemons_log_shows_escapes():
    command = [BUILD / "bin/tensorbrokerd", "--check-config", "--config", NAME]
    assert SHOWN in subprocess.run(command, capture_output=True, text=True).stderr


def test_json_has_the_same_names(named):
    assert json.loads(printed("ls", "--names", "--json"))["names"][0]["name"] == NAME
    assert json.loads(printed("show", NAME, "--json"))["name"] == NAME


def test_a_name_that_spells_an_escape_has_its_own_series(client):
    layout = tb.TensorSpec([1], "int64")
    with client.create_stream("a\u202e", layout), client.create_stream("a\\u202e", layout):
        lines = [line for line in printed("metrics").splitlines() if "u202e" in line]
    assert len({line.split('stream="')[1].split('"')[0] for line in lines}) == 2


def test_the_python_commands_show_escapes(named, tmp_path):
    file = tmp_path / "r.mcap"
    assert SHOWN in printed("record", NAME + "/s", "-o", file, "--duration", "0.01")
    assert SHOWN in printed("replay", tmp_path / NAME)
