"""tbctl bridge, between daemons on loopback."""

import contextlib
import json
import os
import random
import signal
import socket
import threading
import time

import numpy as np
import pytest
import zenoh
from commands import Command, Detector, finished
from snippets import snippets
from support import PATIENCE, eventually, run

import tensorbroker as tb
from tensorbroker._commands.peer_clock import PeerClock
from tensorbroker._commands.schema import Catalog, Part, Pull
from tensorbroker._commands.zenoh_link import key_of, root_of, split_key

pytestmark = pytest.mark.commands

NUMBER = tb.TensorSpec([1], "int64")


def free_endpoints(count):
    with contextlib.ExitStack() as stack:  # All are open at once, so they differ.
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"tcp/127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


class Board:
    def __init__(self, start, daemon, endpoint):
        self._start, self.dir = start, daemon.runtime_dir
        self.client, self.endpoint = tb.connect(self.dir), endpoint

    def bridge(self, *flags):
        return Command(self._start, "bridge", "--runtime-dir", self.dir, *flags).says("this is")

    def subscribe(self, name, **options):
        return self.client.subscribe(name, wait=PATIENCE, **options)

    def value(self, name):
        with contextlib.suppress(LookupError):
            return np.asarray(self.client.open(name)).tolist()

    def stream_id(self, name):
        with contextlib.suppress(LookupError):
            return self.client.describe_stream(name).id


@pytest.fixture
def boards(start):
    with contextlib.ExitStack() as stack:
        yield [Board(start, stack.enter_context(tb.local_daemon()), at) for at in free_endpoints(3)]


def link(a, b, *flags):
    """From a to b."""
    exporter = a.bridge("--export", "s", "--listen", a.endpoint)
    return exporter, b.bridge("--import", "s", "--connect", a.endpoint, *flags)


@contextlib.contextmanager
def session(**settings):
    config = zenoh.Config()
    quiet = {"scouting/multicast/enabled": False, "listen/endpoints": []}
    for key, value in (quiet | {"transport/shared_memory/enabled": False} | settings).items():
        config.insert_json5(key, json.dumps(value))
    with zenoh.open(config) as opened:
        yield opened


def test_a_stream_crosses_whole_and_only_while_it_is_wanted(boards):
    a, b, _ = boards
    picture, name = tb.Layout.for_image("NV12", 1920, 1080, buffer_per_plane=True), "s/*/é?#//$@"
    camera = a.client.create_stream(name, picture, depth=9, metadata_bytes=99)
    private = a.client.create_stream("private", NUMBER)
    a.client.put("private", [1])
    a.bridge("--export", "s", "--export-as", "a/", "--listen", a.endpoint)
    importer = b.bridge("--import", "", "--import-as", "from/", "--connect", a.endpoint)
    eventually(lambda: b.client.list_streams())
    assert (b.client.list_streams(), b.client.list_names()) == (["from/a/" + name], [])
    assert b.client.describe_stream("from/a/" + name)[1:3] == (picture, 9)
    assert camera.subscriber_count == private.subscriber_count == 0

    pixels, first = np.random.default_rng(1).bytes(1920 * 540), b.stream_id("from/a/" + name)
    with b.subscribe("from/a/" + name) as frames:
        camera.wait_for_subscribers(1, PATIENCE)
        loan = camera.acquire()
        loan.buffers()[1][:] = pixels
        loan.set_metadata(tb.FrameMetadata(crop=tb.Rectangle(1, 2, 3, 4)))
        camera.publish(loan, timestamp_ns=12345, user_data=b"\0u")
        with frames.receive(PATIENCE) as frame:
            assert (frame.layout, bytes(frame.buffers()[1])) == (picture, pixels)
            assert (frame.timestamp_ns, frame.user_data) == (12345, b"\0u")
            assert frame.metadata.crop == (1, 2, 3, 4)
    eventually(lambda: camera.subscriber_count == 0)
    eventually(lambda: b.stream_id("from/a/" + name) not in (first, None))  # Its window is emptied.

    with b.subscribe("from/a/" + name, history=1) as frames:
        camera.wait_for_subscribers(1, PATIENCE)
        camera.publish(camera.acquire(), user_data=b"last")
        camera.end()
        camera.close()
        assert [frame.user_data for frame in frames] == [b"last"]
    assert importer.stop()["streams"] == {"from/a/" + name: {"frames": 2, "dropped": 0}}


def test_a_burst_is_counted_and_its_tail_reaches_a_slow_subscriber(boards):
    a, b, _ = boards
    publisher = a.client.create_stream("s", NUMBER, depth=4, allow_lossless=True)
    exporter, importer = link(a, b)
    with b.subscribe("s", delivery="lossless") as frames:
        publisher.wait_for_subscribers(1, PATIENCE)
        exporter.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, exporter.process.pid, os.WSTOPPED)
        for number in range(100):
            publisher.publish_copy([number])
        exporter.process.send_signal(signal.SIGCONT)
        eventually(lambda: frames.window() and frames.window().newest_timestamp_ns)
        time.sleep(0.3)
        for number in range(100, 104):
            publisher.publish_copy([number])
        publisher.end()
        publisher.close()
        time.sleep(1)  # The stream leaves the catalog, while frames wait for this subscriber.
        arrived = [np.asarray(frame)[0] for frame in frames]
    assert arrived[-4:] == [100, 101, 102, 103]
    assert importer.stop()["streams"]["s"] == {
        "frames": len(arrived),
        "dropped": 104 - len(arrived),
    }


def test_always_takes_the_window_with_no_subscriber(boards):
    a, b, _ = boards
    latched = a.client.create_stream("s", NUMBER)
    latched.publish_copy([7])
    link(a, b, "--always")
    eventually(
        lambda: '"published":"1"' in finished("streams", "--json", "--runtime-dir", b.dir).stdout
    )
    assert np.asarray(b.subscribe("s", history=1).receive(0))[0] == 7


def test_a_result_names_its_source_on_both_boards(boards):
    a, b, _ = boards
    both = ["--export", "s", "--import", "s"]
    a.bridge(*both, "--listen", a.endpoint)
    b.bridge(*both, "--connect", a.endpoint)
    camera = a.client.create_stream("s/camera", tb.TensorSpec([4 << 20], "uint8"))
    local = a.client.create_stream("s/local", NUMBER)
    remote = b.client.create_stream("s/remote", NUMBER)
    frames, results, answers = (
        b.subscribe("s/camera"),
        b.subscribe("s/local"),
        a.subscribe("s/remote"),
    )
    for publisher in camera, local, remote:
        publisher.wait_for_subscribers(1, PATIENCE)
    mapped = 0
    for _ in range(10):
        sent = tb.FrameId(camera.stream_id, camera.publish(camera.acquire()))
        local.publish_copy([1], source=sent)
        arrived, source = frames.receive(PATIENCE).id, results.receive(PATIENCE).source
        assert source in (arrived, None)  # A result waits only so long.
        mapped += source == arrived
        remote.publish_copy([2], source=arrived)
        assert answers.receive(PATIENCE).source == sent
    assert mapped > 0


def test_several_sources_cross(boards):
    a, b, _ = boards
    numbers = a.client.create_stream("s", NUMBER)
    link(a, b)
    with b.subscribe("s") as frames:
        numbers.wait_for_subscribers(1, PATIENCE)
        ids = [tb.FrameId(numbers.stream_id, numbers.publish_copy([n])) for n in range(2)]
        numbers.publish_copy([2], source=ids[::-1])
        first, second, fused = (frames.receive(PATIENCE) for _ in range(3))
    assert fused.sources == [second.id, first.id]


def test_forwarded_frames_and_their_crops_cross(boards):
    a, b, _ = boards
    detector = Detector(a.client)
    link(a, b)
    found, crops = b.subscribe("s/found"), b.subscribe("s/crops")
    detector.detect()
    detector.check(found.receive(PATIENCE), crops.receive(PATIENCE))


def test_names_are_followed_and_outlast_their_exporter(boards):
    a, b, _ = boards
    weights = {"w": np.arange(700_000), "none": np.zeros(0)}
    a.client.put("s/model", weights)
    a.client.put("s/mine", [1])
    b.client.put("s/mine", [2])
    exporter, importer = link(a, b)
    assert np.array_equal(b.client.open_set("s/model", wait=PATIENCE)["w"], weights["w"])
    importer.says("a program here has bound that name")
    a.client.put("s/model", [3])
    a.client.put("s/brief", [4])
    eventually(lambda: b.client.list_names("s/brief") and b.value("s/model") == [3])
    exporter.process.kill()
    importer.says("has gone").stop()
    a.client.unbind("s/brief")
    a.client.put("s/model", [5])
    assert b.value("s/brief") == [4]
    link(a, b)
    eventually(lambda: (b.value("s/brief"), b.value("s/model")) == (None, [5]))
    assert b.value("s/mine") == [2]


def test_a_ring_of_separate_bridges_relays_and_makes_no_loop(boards):
    a, b, c = boards
    for one, other in (a, b), (b, c), (c, a):
        link(one, other, "--import-as", "s/")
    publisher = a.client.create_stream("s", NUMBER)
    a.client.put("s", [1])
    with c.subscribe("s/s/s") as frames:
        publisher.wait_for_subscribers(1, PATIENCE)
        publisher.publish_copy([9])
        assert np.asarray(frames.receive(PATIENCE))[0] == 9
    eventually(lambda: c.value("s/s/s") == [1])
    c.client.put("s/last", [2])  # Once this has gone round, so could the others have.
    eventually(lambda: b.value("s/s/s/last") == [2])
    assert (a.client.list_streams(), a.client.list_names()) == (["s"], ["s", "s/s/last"])
    publisher.close()
    a.client.unbind("s")
    eventually(lambda: not c.client.list_streams() and c.client.list_names() == ["s/last"])


def test_it_goes_through_a_router_and_its_restart(boards):
    a, b, c = boards
    a.client.put("s", [1])
    with session(mode="router", **{"listen/endpoints": [c.endpoint]}):
        a.bridge("--export", "s", "--router", c.endpoint)
        importer = b.bridge("--import", "s", "--router", c.endpoint)
        eventually(lambda: b.value("s") == [1])
    importer.says("has gone")
    a.client.put("s", [2])
    with session(mode="router", **{"listen/endpoints": [c.endpoint]}):
        eventually(lambda: b.value("s") == [2])


@contextlib.contextmanager
def slow_proxy(listen, target):
    """About 2 MB a second, each way."""

    def pump(source, sink):
        with contextlib.suppress(OSError), source, sink:
            while data := source.recv(20_000):
                sink.sendall(data)
                time.sleep(len(data) / 2e6)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = server.accept()[0], socket.create_connection(address(target))
                for pair in ends, ends[::-1]:
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    def address(text):
        return "127.0.0.1", int(text.split(":")[1])

    with socket.create_server(address(listen)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield
        server.shutdown(socket.SHUT_RDWR)


def test_a_slow_link_drops_old_frames_and_counts_them(boards):
    a, b, c = boards
    publisher = a.client.create_stream("s", tb.TensorSpec([1 << 17], "int64"), depth=2)
    a.bridge("--export", "s", "--listen", a.endpoint)
    with slow_proxy(c.endpoint, a.endpoint):
        importer = b.bridge("--import", "s", "--connect", c.endpoint)
        frames = b.subscribe("s")
        publisher.wait_for_subscribers(1, PATIENCE)
        publisher.publish_copy(np.full(1 << 17, 0))
        frames.receive(PATIENCE).close()
        for number in range(1, 300):
            publisher.publish_copy(np.full(1 << 17, number), timeout=0)
        publisher.end()
        assert [np.asarray(frame)[0] for frame in frames][-1] == 299
        tally = importer.stop()["streams"]["s"]
    assert tally["frames"] + tally["dropped"] == 300
    assert tally["dropped"] > 0


def test_the_pages_config_gives_tls_and_access_control(boards, tmp_path, monkeypatch):
    a, b, c = boards
    monkeypatch.chdir(tmp_path)
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    for name in "ca", "board", "laptop":
        signed = "" if name == "ca" else f"{leaf} -CA ca.pem -CAkey ca.key"
        run(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {signed}".split())
    page = snippets("json5")["bridge.tls_and_access_control.1"].code
    (tmp_path / "a.json5").write_text(page, "utf-8-sig", newline="\r\n")
    tls = {"root_ca_certificate": "ca.pem"}
    (tmp_path / "c.json").write_text(json.dumps({"transport": {"link": {"tls": tls}}}))
    tls |= {"enable_mtls": True, "connect_certificate": "laptop.pem"}
    tls |= {"connect_private_key": "laptop.key"}
    (tmp_path / "b.yaml").write_text(f"transport:\n  link:\n    tls: {json.dumps(tls)}\n")
    a.client.put("models/secret/key", [1])
    a.client.put("models/open", [2])
    address = a.endpoint.replace("tcp", "tls")
    a.bridge("--export", "models/", "--listen", address, "--config", "a.json5")
    c.bridge("--import", "", "--connect", address, "--config", "c.json")
    b.bridge("--import", "", "--connect", address, "--config", "b.yaml")
    eventually(lambda: b.value("models/open") == [2])
    assert (b.client.list_names(), c.client.list_names()) == (["models/open"], [])


@pytest.mark.parametrize("name", ["a.yaml", "a.YAML", "a.Yml", "a.JSON5"])
def test_a_configs_suffix_may_be_in_any_case(boards, tmp_path, name):
    a, b, _ = boards
    listen = f'listen: {{endpoints: ["{a.endpoint}"]}}'
    (tmp_path / name).write_text(f"{{{listen}}}" if "JSON" in name else listen)
    a.client.put("m", [1])
    a.bridge("--export", "m", "--config", tmp_path / name)
    b.bridge("--import", "", "--connect", a.endpoint)
    eventually(lambda: b.value("m") == [1])


def test_an_exporter_refuses_what_was_not_named_and_nonsense(boards):
    a, *_ = boards
    a.client.put("private", [1])
    exporter = a.bridge("--export", "s", "--listen", a.endpoint)
    id = exporter.log.split("this is bridge ")[1][:16]
    with session(**{"connect/endpoints": [a.endpoint]}) as peer:

        def error_for(name, payload):
            replies = peer.get(key_of(id, "names", name), payload=payload)
            return [Part.FromString(bytes(each.ok.attachment)).error for each in replies]

        start = Pull(action=Pull.START).SerializeToString()
        eventually(lambda: error_for("private", start) == ['"private" is not exported'])
        assert error_for("s", b"\xff") == ["a message is not a valid Pull"]
        assert error_for("s", bytes(2000)) == ["a query may have 1024 bytes"]
    exporter.stop()


def test_an_importer_checks_what_a_peer_claims(boards):
    a, b, _ = boards
    id, entry = "0" * 16, {"generation": 1, "route": [1]}
    names = [entry | {"name": name} for name in ("s/huge", "s/short", "s/outside", "s\n", "other")]
    catalog = Catalog(board=1, listing={"names": names, "streams": [entry | {"name": "s/huge"}]})

    def answer(query):
        kind, name = split_key(str(query.key_expr))
        if kind == "catalog":
            return query.reply(query.key_expr, catalog.SerializeToString())
        layout = tb.Layout(tb.TensorSpec([1 << 39 if name == "s/huge" else 8], "uint8"))
        first = Part()
        (first.sample if kind == "names" else first.description).layout.ParseFromString(
            layout.serialize()
        )
        piece = Part(piece={"offset": 7 if name == "s/outside" else 0})
        for part in first, piece, Part(ended=True):
            query.reply(query.key_expr, b"1234", attachment=part.SerializeToString())

    with session(**{"listen/endpoints": [a.endpoint]}) as peer:
        kept = [peer.declare_queryable(root_of(id) + "/**", answer)]
        kept += map(peer.liveliness().declare_token, [root_of(id), "tensorbroker/2/x"])
        importer = b.bridge("--import", "s", "--connect", a.endpoint)
        for cause in (
            "--max-mib",
            "did not come whole",
            "outside its buffer",
            'version "2"',
            '"s\\n"',
        ):
            importer.says(cause)
        importer.stop()
    assert b.client.list_names() == b.client.list_streams() == []


def test_any_name_is_one_plain_key():
    chance = random.Random(1)
    for _ in range(2000):
        name = "".join(chance.choices("a/*$?#%@é. 2F", k=chance.randint(1, 8)))
        key = str(zenoh.KeyExpr(key_of("id", "names", name)))
        assert split_key(key) == ("names", name)
        assert not set(key) & set("*$?#@")


def test_a_drifting_clock_is_followed_and_its_past_never_changes():
    clock, chance, earlier = PeerClock(), random.Random(1), {}
    for step in range(3000):
        now = step * 200_000_000
        peers = now - now // 10_000 + 10**12  # It loses 100 parts in a million.
        clock.add(now - chance.randint(10**5, 10**7), peers, now + chance.randint(10**5, 10**7))
        earlier[peers] = peers + clock.shift_at(peers)
        assert abs(earlier[peers] - now) < 10**7
    recent = list(earlier)[-100:]
    assert [each + clock.shift_at(each) for each in recent] == [earlier[each] for each in recent]
    assert list(earlier.values()) == sorted(earlier.values())
