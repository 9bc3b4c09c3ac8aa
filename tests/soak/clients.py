"""The soak's clients that churn from inside: usage: clients.py python|gstreamer"""

import ctypes
import fcntl
import itertools
import sys
import time

import numpy as np

import tensorbroker

PATIENCE = 60
PAUSE = 0.2


def turns():
    """Counts, and pauses in between. The soak makes a pause longer by locking this file."""
    for turn in itertools.count():
        with open(__file__) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield turn
        time.sleep(PAUSE)


def python():
    kept = tensorbroker.connect(timeout=PATIENCE)
    server = kept.serve("echo")
    for turn in turns():
        data = np.full(1000 * (1 + turn % 7), turn)
        with tensorbroker.connect(timeout=PATIENCE) as client:
            client.put("name", data)
            assert np.asarray(kept.redeem(kept.open("name").share()))[-1] == turn
            with client.create_stream(f"own/{turn}", tensorbroker.layout_of(data[:1])) as publisher:
                subscriber = kept.subscribe(f"own/{turn}")
                publisher.publish_copy(data)
                subscriber.receive(PATIENCE).bind("frame")
            caller = client.create_caller("echo")
            reply = caller.send(caller.acquire(tensorbroker.layout_of(data), PATIENCE))
            server.receive(PATIENCE).reply_copy(data)
            assert np.asarray(reply.get())[-1] == turn


def gstreamer():
    """Makes a pipeline, runs it to its end and drops it, again and again."""
    gst, pointer = ctypes.CDLL("libgstreamer-1.0.so.0"), ctypes.c_void_p
    for giving in gst.gst_parse_launch, gst.gst_element_get_bus, gst.gst_bus_timed_pop_filtered:
        giving.restype = pointer
    gst.gst_init(None, None)
    null, playing, end_of_stream = 1, 4, 1
    line = b"tensorbrokersrc stream=video num-buffers=2 ! tensorbrokersink stream=relayed"
    for _ in turns():
        pipeline = pointer(gst.gst_parse_launch(line, None))
        bus = pointer(gst.gst_element_get_bus(pipeline))
        gst.gst_element_set_state(pipeline, playing)
        end = gst.gst_bus_timed_pop_filtered(bus, ctypes.c_uint64(PATIENCE * 10**9), end_of_stream)
        assert end
        gst.gst_mini_object_unref(pointer(end))
        gst.gst_element_set_state(pipeline, null)
        gst.gst_object_unref(bus)
        gst.gst_object_unref(pipeline)


{"python": python, "gstreamer": gstreamer}[sys.argv[1]]()
