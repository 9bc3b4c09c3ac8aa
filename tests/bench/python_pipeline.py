"""One process of the pipeline that pipeline_section.cc describes.

usage: python_pipeline.py tensorbroker|iceoryx2 RUNTIME_DIR TOPIC PLACE BYTES BALLAST
"""

import ctypes
import importlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from turns import take_turns

LAST_STAGE = 4
FRAMES_IN_TURN = 10
PERIOD = 0.02
FIRST_PERIOD = 0.5
STAMP_BYTES = 8

Bytes = NDArray[np.uint8]


class Ports(Protocol):
    """A process's input, if it is not the camera, and its output, if it is not the last stage."""

    def send(self, write: Callable[[Bytes], None]) -> None: ...
    def receive(self) -> tuple[Any, Bytes]: ...
    def forward(self, frame: Any) -> None: ...


class BrokerPorts:
    def __init__(self, runtime_dir: str, topic: str, place: int, size: int) -> None:
        import tensorbroker

        client = tensorbroker.connect(runtime_dir)
        if place > 0:
            self.subscriber = client.subscribe(f"{topic}/{place - 1}")
        if place < LAST_STAGE:
            layout = tensorbroker.TensorSpec((size,), np.uint8) if place == 0 else None
            self.publisher = client.create_stream(f"{topic}/{place}", layout)
            self.publisher.wait_for_subscribers(timeout=30)

    def send(self, write: Callable[[Bytes], None]) -> None:
        loan = self.publisher.acquire()
        write(np.asarray(loan))
        self.publisher.publish(loan)

    def receive(self) -> tuple[Any, Bytes]:
        frame = self.subscriber.receive()
        return frame, np.asarray(frame)

    def forward(self, frame: Any) -> None:
        self.publisher.forward(frame)


class Iceoryx2Ports:
    """Set up as iceoryx2/src/ports.rs is. Its arrays are made from a bare address, with no hold."""

    def __init__(self, topic: str, place: int, size: int) -> None:
        # By name, or the type checker would take the folder beside this file for it.
        self.iceoryx2 = iceoryx2 = importlib.import_module("iceoryx2")
        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        self.node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
        self.lost_wake_up = iceoryx2.Duration.from_millis(10)
        self.size = size
        self.pixels: Any = ctypes.c_uint8 * size
        if place > 0:
            frames, events = self.open_services(f"{topic}/{place - 1}")
            self.listener = events.listener_builder().create()
            self.subscriber = frames.subscriber_builder().create()
        if place < LAST_STAGE:
            frames, events = self.open_services(f"{topic}/{place}")
            self.notifier = events.notifier_builder().create()
            self.publisher = frames.publisher_builder().max_loaned_samples(1).create()

    def open_services(self, topic: str) -> tuple[Any, Any]:
        class Picture(ctypes.Structure):
            _fields_ = (("pixels", self.pixels),)

        name = self.iceoryx2.ServiceName.new(topic)
        frames = (
            self.node.service_builder(name)
            .publish_subscribe(Picture)
            .payload_alignment(self.iceoryx2.Alignment.new(64))
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(1)
            .subscriber_max_borrowed_samples(1)
            .enable_safe_overflow(False)
        )
        events = self.node.service_builder(name).event().max_notifiers(1).max_listeners(1)
        return frames.open_or_create(), events.event_id_max_value(0).open_or_create()

    def array(self, sample: Any) -> Bytes:
        return np.frombuffer(self.pixels.from_address(sample.payload_ptr), np.uint8)

    def publish(self, loan: Any) -> None:
        loan.assume_init().send()
        self.notifier.notify()

    def send(self, write: Callable[[Bytes], None]) -> None:
        loan = self.publisher.loan_uninit()
        write(self.array(loan))
        self.publish(loan)

    def receive(self) -> tuple[Any, Bytes]:
        while (frame := self.subscriber.receive()) is None:
            self.listener.timed_wait(self.lost_wake_up)
        return frame, self.array(frame)

    def forward(self, frame: Any) -> None:
        loan = self.publisher.loan_uninit()
        ctypes.memmove(loan.payload_ptr, frame.payload_ptr, self.size)
        self.publish(loan)


def check_number(array: Bytes, number: int) -> None:
    if array[-1] != number:
        sys.exit("the wrong frame arrived")


def film(ports: Ports, ballast: Bytes, periods: Iterator[float], number: int) -> None:
    def write(array: Bytes) -> None:
        array.fill(number)
        array.data[:STAMP_BYTES] = time.time_ns().to_bytes(STAMP_BYTES, sys.byteorder)

    due = time.monotonic() + next(periods)
    ballast.fill(number)
    ports.send(write)
    time.sleep(max(0, due - time.monotonic()))


def pass_on(ports: Ports, number: int) -> None:
    frame, array = ports.receive()
    check_number(array, number)
    ports.forward(frame)


def time_arrival(ports: Ports, ballast: Bytes, number: int) -> float:
    _held, array = ports.receive()
    check_number(array, number)
    arrived = time.time_ns()
    if not array[STAMP_BYTES:].min() == array[STAMP_BYTES:].max() == number:
        sys.exit("a frame was torn")
    ballast.fill(number)
    return (arrived - int.from_bytes(array.data[:STAMP_BYTES], sys.byteorder)) / 1000


def for_each_frame(step: Callable[[int], float | None]) -> None:
    numbers = (count % 256 for count in itertools.count(1))

    def turn() -> list[float]:
        results = map(step, itertools.islice(numbers, FRAMES_IN_TURN))
        return [micros for micros in results if micros is not None]

    take_turns(turn)


def main() -> None:
    side, runtime_dir, topic = sys.argv[1:4]
    place, size, ballast_size = map(int, sys.argv[4:])
    ports: Ports = (
        BrokerPorts(runtime_dir, topic, place, size)
        if side == "tensorbroker"
        else Iceoryx2Ports(topic, place, size)
    )
    ballast = np.empty(ballast_size, np.uint8)
    if place == 0:
        periods = itertools.chain([FIRST_PERIOD], itertools.repeat(PERIOD))
        for_each_frame(partial(film, ports, ballast, periods))
    elif place < LAST_STAGE:
        for_each_frame(partial(pass_on, ports))
    else:
        for_each_frame(partial(time_arrival, ports, ballast))


if __name__ == "__main__":
    main()
