"""Each public method is given each kind of wrong argument. The error must be in Python's words."""

import re

import pytest

import tensorbroker as tb

SPEC = tb.TensorSpec([1], "int8", "a")
WRONG = [object(), "text", -1, 1.5, [object()], 2**70]
# Of the binding, and CamelCase that the package does not have.
FOREIGN = re.compile(
    r"incompatible|_native|::|bad_cast|constructor|\bk[A-Z]|(?<=\s)(Clone|Map|[A-Z][a-z]+(Set|All|Any|Layout))\b"
)


def calls(client):
    """Each callable, with good arguments."""
    tensors = client.create_set(SPEC)
    tensor = tensors[0]
    tensor.bind("t")
    publisher = client.create_stream("s", SPEC, loans=8, metadata_bytes=64)
    subscriber = client.subscribe("s", max_held=8)
    loan = publisher.acquire()
    server, caller = client.serve("echo", max_outstanding=64), client.create_caller("echo")
    caller.send([1])
    request = server.receive()
    stream = dict(
        depth=1, loans=1, slots=None, permissions=None, memory=(), wait=0, metadata_bytes=0
    )
    sent = dict(timestamp_ns=1, source=None, user_data=b"", timeout=0)
    seat = dict(delivery="queue", max_held=1, history=0)
    return [
        (tb.connect, dict(timeout=0, name="")),
        (tb.TensorSpec, dict(shape=[1], dtype="int8")),
        (tb.Layout, dict(tensors=[SPEC], metadata=None)),
        (tb.Layout.for_image, dict(format="RGB", width=1, height=1, row_alignment=1)),
        (tb.TimeJoin, dict(subscribers=[subscriber], tolerance=0)),
        (tb.wait_any, dict(subscribers=[], timeout=0)),
        (client.create_tensor, dict(shape=[1], dtype="int8", memory=())),
        (client.create_set, dict(layout=SPEC, memory=())),
        (client.put, dict(name="p", data=[1], permissions=None, memory=())),
        (client.open, dict(name="t", newer_than=0, wait=0)),
        (client.open_set, dict(name="t", newer_than=0, wait=0)),
        (client.unbind, dict(name="p")),
        (client.redeem, dict(ticket="")),
        (client.redeem_set, dict(ticket="")),
        (client.list_names, dict(prefix="")),
        (client.list_streams, dict(prefix="")),
        (client.create_stream, dict(name="other", layout=SPEC, **stream)),
        (client.subscribe, dict(name="s", wait=0, **seat)),
        (client.subscribe_all, dict(prefix="none", **seat)),
        (client.serve, dict(name="idle", max_outstanding=1, permissions=None, memory=())),
        (client.create_caller, dict(name="idle", memory=())),
        (tensor.copy_from, dict(source=tensor)),
        (tensor.share, dict(writable=False, lifetime=1)),
        (tensor.bind, dict(name="t", permissions=None)),
        (tensor.transpose, dict(order=[0])),
        (tensor.__dlpack__, dict(max_version=None, dl_device=None, copy=None)),
        (tensor.__getitem__, dict(key=0)),
        (tensor.raw, {}),
        (tensors.copy_from, dict(source=tensors)),
        (tensors.output, dict(slot=0)),
        (tensors.segment, dict(name="")),
        (tensors.__getitem__, dict(key=0)),
        (tensors.__contains__, dict(name="a")),
        (loan.set_layout, dict(layout=SPEC)),
        (loan.set_metadata, dict(metadata=tb.FrameMetadata())),
        (loan.close, {}),
        (lambda **given: publisher.publish(**{"loan": publisher.acquire()} | given), sent),
        (publisher.publish, dict(loan=loan)),
        (publisher.publish_copy, dict(data=tensor, **sent)),
        (publisher.set_layout, dict(layout=SPEC)),
        (publisher.wait_for_subscribers, dict(count=1, timeout=0)),
        (subscriber.take, dict(sequence=1)),
        (subscriber.take_nearest, dict(timestamp_ns=1, tolerance=None)),
        (caller.acquire, dict(layout=SPEC, timeout=0)),
        (caller.send, dict(request=[1], timeout=0, retries=0, user_data=b"")),
        (request.acquire, dict(layout=SPEC)),
        (request.reply, dict(loan=None, user_data=b"")),
        (request.fail, dict(message="", code="NO SUCH")),
        *((kind, {}) for kind in (tb.Tensor, tb.TensorSet, tb.Frame, tb.Loan)),
    ]


def test_no_mistake_gets_the_bindings_error(client):
    refusals = 0
    for call, good in calls(client):
        tries = [good | {name: wrong} for name in good for wrong in [*WRONG, None]]
        if not getattr(call, "__name__", "").endswith(("getitem__", "contains__")):
            tries += [good | {"misspelt": 1}]
        for arguments in tries:
            if any(arguments.get(name, 0) in (None, 1.5, 2**70) for name in ("timeout", "wait")):
                continue  # Those are no mistake, and would wait.
            try:
                call(**arguments)
            except (TypeError, ValueError, LookupError, BufferError, tb.Error) as error:
                assert not FOREIGN.search(str(error).replace("TensorSet", "")), (call, arguments)
                refusals += 1
    assert refusals > 500


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c: c.open(5), "name must be a str or bytes, not 5"),
        (lambda c: c.create_set((3, 4)), r"layout must be a Layout, a TensorSpec\(shape, dtype\)"),
        (lambda c: c.clone([1]).bind(), r"Tensor.bind\(name, \*, permissions=None\) cannot take"),
        (lambda c: c.subscribe("s", wait="1"), "a number of seconds or None, not '1'"),
    ],
)
def test_the_error_names_the_argument(client, mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake(client)


def test_an_integer_out_of_range_is_a_bad_value_and_not_a_bad_type(client):
    with pytest.raises(tb.InvalidArgumentError, match="depth must be an integer from 0") as error:
        client.create_stream("s", SPEC, depth=-1)
    assert not isinstance(error.value, TypeError)


def test_a_cure_is_a_python_call_and_a_users_text_stays(client):
    client.put("a Clone", {"a": 1, "b": 2})
    with pytest.raises(tb.Error, match=r"use open_set\(\)$"):
        client.open("a Clone")
    with pytest.raises(tb.Error, match=r"with client.clone\(\) to share"):
        client.clone([1]).dequantize().share()
    with pytest.raises(tb.Error, match='"a Clone" has no generation'):
        client.open("a Clone", newer_than=2**62)


def test_a_lone_subscriber_is_not_waited_for_as_a_list(client):
    publisher = client.create_stream("s", tb.TensorSpec([1], "uint8"))
    for takes_a_list in tb.wait_any, tb.TimeJoin:
        with pytest.raises(TypeError, match="a list of subscribers"):
            takes_a_list(client.subscribe("s"))
    publisher.close()


def test_dict_takes_a_set(client):
    assert dict(client.clone({"pair": [1, 2]}))["pair"].shape == (2,)
