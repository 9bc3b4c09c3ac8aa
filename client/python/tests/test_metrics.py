"""tbctl metrics, by itself and under Debian's Prometheus."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from commands import TBCTL, finished
from support import PATIENCE, ROOT, eventually, python, run, stat, tbctl

import tensorbroker as tb

pytestmark = pytest.mark.commands

NUMBER = tb.TensorSpec([1], "int64")
RULES = ROOT / "deploy/prometheus"


@pytest.fixture
def programs():
    if folder := os.environ.get("TENSORBROKER_PROMETHEUS"):
        return Path(folder)
    assert not os.environ.get("CI")
    pytest.skip("scripts/test unpacks Prometheus, and sets TENSORBROKER_PROMETHEUS")


def serve(start, *flags):
    url = start([TBCTL, "metrics", "--listen", "0", *flags]).stdout.readline().split()[1]
    assert url.startswith("http://127.0.0.1:")
    return url


@pytest.fixture
def url(start):
    return serve(start)


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read().decode()


def series(text):
    pairs = re.findall(r"^tensorbroker_(.*) (\S+)$", text, re.M)
    return {name: float(value) for name, value in pairs}


def test_memory_calls_and_a_stage_are_counted(client):
    publisher = client.create_stream("cam", NUMBER, depth=4)
    subscriber = tb.connect(name="detector").subscribe("cam")
    publisher.publish_copy([1], timestamp_ns=time.monotonic_ns() - 3 * 10**9)
    held = subscriber.receive(0)
    for _ in range(10):
        publisher.publish_copy([2])
    with pytest.raises(tb.ResourceExhaustedError):
        client.create_tensor([1 << 39], "uint8")
    found = series(tbctl("metrics"))
    stage = '{delivery="queue",stage="detector",stream="cam"}'
    counts = ["delivered_frames_total", "dropped_frames_total", "lag_frames", "held_frames"]
    assert [found[f"subscriber_{name}{stage}"] for name in counts] == [1, 6, 4, 1]
    assert found["subscriber_held_age_seconds" + stage] >= 3
    assert found['stream_published_frames_total{stream="cam"}'] == 11
    assert found['calls_total{code="RESOURCE_EXHAUSTED",method="Allocate"}'] == 1
    assert found['refusals_total{code="RESOURCE_EXHAUSTED"}'] == 1
    assert found[f'user_memory_bytes{{uid="{os.geteuid()}"}}'] == found["memory_bytes"]
    assert found['kind_memory_bytes{kind="shm"}'] > 0
    held.close()


def test_a_stages_counter_does_not_fall_when_one_of_its_processes_leaves(client, url):
    publisher = client.create_stream("cam", NUMBER, depth=1)
    workers = [tb.connect(name="worker").subscribe("cam") for _ in range(2)]
    dropped = 'subscriber_dropped_frames_total{delivery="queue",stage="worker",stream="cam"}'
    for _ in range(4):
        publisher.publish_copy([1])
    assert series(fetch(url))[dropped] == 6
    workers.pop().close()
    eventually(lambda: series(fetch(url))['stream_subscribers{stream="cam"}'] == 1)
    publisher.publish_copy([1])
    assert series(fetch(url))[dropped] == 7


def test_a_services_workers_requests_and_outcomes_are_counted(client):
    server, caller = client.serve("model"), client.create_caller("model")
    answered, failed, cancelled, *_ = [caller.send([n], timeout=PATIENCE) for n in range(6)]
    server.receive(PATIENCE).reply_copy([1])
    server.receive(PATIENCE).fail("no cat", "NOT_FOUND")
    cancelled.cancel()
    assert answered.wait() and failed.wait()
    with server.receive(PATIENCE):
        found = series(tbctl("metrics"))
    gauges = ["workers", "closing_workers", "callers", "waiting_requests", "requests_in_progress"]
    assert [found[f'service_{name}{{service="model"}}'] for name in gauges] == [1, 0, 1, 2, 1]
    for code in "OK", "NOT_FOUND", "CANCELLED":
        assert found[f'service_calls_total{{code="{code}",service="model"}}'] == 1
    assert found['service_errors_total{service="model"}'] == 1
    assert found['service_latency_seconds_count{service="model"}'] == 1
    latency = found['service_latency_seconds_sum{service="model"}']
    buckets = {
        float(name.split('"')[-2]): count for name, count in found.items() if "_bucket" in name
    }
    assert len(buckets) == 27
    assert buckets == {bound: latency <= bound for bound in buckets}


def test_a_services_counter_does_not_fall_when_a_caller_is_killed(client, start, url):
    server = client.serve("model")
    calls = 'service_calls_total{code="OK",service="model"}'
    assert series(fetch(url))[calls] == 0
    code = """
        caller = tb.connect().create_caller("model")
        caller.call([1], timeout=None)
        print(flush=True)
        caller.call([2], timeout=None)
    """
    process = start(python(code))
    server.receive(PATIENCE).reply_copy([1])
    process.stdout.readline()
    process.kill()
    eventually(lambda: stat("clients") == 1)
    found = series(fetch(url))
    assert (found[calls], found['service_callers{service="model"}']) == (1, 0)


def test_a_service_that_was_never_served_has_callers_and_no_worker(client):
    with client.create_caller("model"):
        found = series(tbctl("metrics"))
    assert found['service_workers{service="model"}'] == 0
    assert found['service_callers{service="model"}'] == 1


def test_a_daemon_that_has_gone_is_down(start, daemon):
    url = serve(start, "--timeout", "1")
    eventually(lambda: series(fetch(url))["up"] == 1)
    daemon.kill()
    daemon.wait()
    assert series(fetch(url)) == {"up": 0}


def test_series_are_bounded(client):
    publishers = [
        client.create_stream(f"s{n}", NUMBER, depth=1, loans=1, slots=3) for n in range(1030)
    ]
    callers = [client.create_caller(f"s{n}") for n in range(260)]
    found = series(tbctl("metrics"))
    assert sum(name.startswith("stream_live") for name in found) == 1024
    assert sum(name.startswith("service_workers") for name in found) == 256
    assert found["metrics_omitted"] == len(publishers) - 1024 + len(callers) - 256


def test_a_bad_or_taken_address_is_an_error(url):
    assert "not a port" in finished("metrics", "--listen", "example:1,2").stderr
    assert "in use" in finished("metrics", "--listen", url.split("/")[2]).stderr


def test_promtool_passes_the_metrics_and_the_rules(client, programs):
    publisher = client.create_stream('a "b" \\ é}', NUMBER)
    subscriber = tb.connect(name='x",y="z').subscribe('a "b" \\ é}')
    publisher.publish_copy([1])
    with client.serve('a "b" \\ é}'):
        text = tbctl("metrics")
    assert 'service_workers{service="a \\"b\\" \\\\ é}"} 1' in text
    assert 'stage="x\\",y=\\"z",stream="a \\"b\\" \\\\ é}"' in text
    run([programs / "promtool", "check", "metrics"], input=text + "\n")
    assert "SUCCESS" in run([programs / "promtool", "test", "rules", RULES / "alerts_test.yml"])
    used = set(re.findall(r"tensorbroker_\w+", (RULES / "alerts.yml").read_text()))
    assert used <= set(re.findall(r"^\w+", text, re.M))
    subscriber.close()


def test_the_drop_alert_and_top_name_the_stopped_stage_alone(start, url, programs, tmp_path):
    stage = (
        "for _ in tb.connect(name={!r}).subscribe('cam', delivery={!r}, wait=None): time.sleep({})"
    )
    stopped, *_ = [
        start(python("import time\n" + stage.format(*each)))
        for each in [("stopped", "queue", 0), ("healthy", "queue", 0), ("viewer", "latest", 0.1)]
    ]
    camera = """
        import time
        camera = tb.connect().create_stream("cam", tb.TensorSpec([1], "int64"), depth=300)
        camera.wait_for_subscribers(3)
        print(flush=True)
        while camera.publish_copy([1]):
            time.sleep(0.01)
    """
    start(python(camera)).stdout.readline()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES / "alerts.yml")],
        "scrape_configs": [{"job_name": "t", "static_configs": [{"targets": [url.split("/")[2]]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    start(
        [programs / "prometheus", *flags, f"--web.listen-address={address}"],
        stderr=subprocess.DEVNULL,
    )
    stopped.send_signal(signal.SIGSTOP)

    def alerts():
        with suppress(OSError):
            listed = json.loads(fetch(f"http://{address}/api/v1/alerts"))["data"]["alerts"]
            return [
                (a["labels"]["alertname"], a["labels"].get("stage"), a["state"]) for a in listed
            ]

    deadline = time.monotonic() + PATIENCE
    while "firing" not in str(found := alerts()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert found == [("TensorbrokerDroppingFrames", "stopped", "firing")]
    eventually(
        lambda: f"slowest stage: stopped[{stopped.pid}] gets 0.0" in tbctl("top", "--count", "1")
    )
