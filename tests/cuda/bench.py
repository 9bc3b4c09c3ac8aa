"""A frame between two processes: from one kernel's end to the next one's start, by the GPU's clock.

usage: bench.py [--stand-in]      there it only checks that each side runs, and gives no figure

The first kernel writes the clock into the frame, and the second reads the clock beside it. One
frame is under way at a time, so the reader is asleep when it comes.
"""

import multiprocessing
import statistics
import sys
from multiprocessing.connection import wait

from driver import Gpu

import tensorbroker as tb

SIZES = {"1080p": (1920 * 1080 * 3 // 2, 300, 1), "256 MiB": (256 << 20, 30, 10)}  # Frames, target.


def new_stream(size, memory):
    layout = tb.TensorSpec([size], "uint8")
    publisher = tb.connect().create_stream("s", layout, depth=1, slots=4, memory=memory)
    publisher.wait_for_subscribers()
    return publisher


def send_shared(gpu, size, _):
    publisher = new_stream(size, "cuda")
    while True:
        loan = publisher.acquire()
        gpu.launch("read_clock", loan.as_cuda().pointer)
        yield publisher.publish_after(loan, gpu.stream)


def receive_shared(gpu, size, _):
    for frame in tb.connect().subscribe("s", max_held=1, wait=None):
        with frame:
            yield frame.as_cuda().pointer


def send_pinned(gpu, size, _):
    """At its best: the host's pages are shared and stay pinned, so there are only two copies."""
    publisher, own = new_stream(size, "shm"), gpu.allocate(size)
    while True:
        loan = publisher.acquire()
        pinned = loan.as_cuda().pointer
        gpu.launch("read_clock", own)
        gpu.copy("DtoH", pinned, own, size)
        yield publisher.publish_after(loan, gpu.stream)


def receive_pinned(gpu, size, _):
    own = gpu.allocate(size)
    for pinned in receive_shared(gpu, size, None):
        gpu.copy("HtoD", own, pinned, size)
        yield own


def send_torch(gpu, size, queue):
    """At its best: one tensor again and again, with no feeder thread. torch adds its IPC event."""
    import torch.multiprocessing

    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    gpu.stream = torch.cuda.current_stream().cuda_stream
    while True:
        gpu.launch("read_clock", tensor.data_ptr())
        yield queue.put(tensor)


def receive_torch(gpu, size, queue):
    import torch.multiprocessing

    gpu.stream = torch.cuda.current_stream().cuda_stream
    while True:
        tensor = queue.get()  # The last one lives until now, so the mapping stays open.
        yield tensor.data_ptr()


SIDES = {
    "tensorbroker": (send_shared, receive_shared),
    "pinned host memory": (send_pinned, receive_pinned),
    "torch.multiprocessing": (send_torch, receive_torch),
}


def send(side, size, queue, turns):
    frames = SIDES[side][0](Gpu(), size, queue)
    while turns.recv():
        next(frames)


def receive(side, size, count, queue, turns, results):
    gpu, times = Gpu(), []
    frames = SIDES[side][1](gpu, size, queue)
    for _ in range(count):
        turns.send(True)
        pointer = next(frames)
        gpu.launch("read_clock", gpu.gate + 8)
        gpu.launch("sum", pointer, 1, gpu.gate + 16, 0)
        gpu.finish()
        times.append((int(gpu.words[1]) - int(gpu.words[2])) / 1e3)
    turns.send(False)
    results.send(statistics.median(times[count // 3 :]))


def median_us(side, size, count):
    spawn = multiprocessing.get_context("spawn")
    queue, turns, (results, sent) = spawn.SimpleQueue(), spawn.Pipe(), spawn.Pipe()
    with tb.local_daemon():
        processes = [
            spawn.Process(target=send, args=[side, size, queue, turns[0]]),
            spawn.Process(target=receive, args=[side, size, count, queue, turns[1], sent]),
        ]
        for process in processes:
            process.start()
        try:
            # A side that dies would otherwise leave the other waiting.
            running = {each.sentinel: each for each in processes}
            while results not in (ready := wait([results, *running], 40)):
                if not ready:
                    raise RuntimeError("it gave no result in 40 s")
                ended = running.pop(ready[0])
                ended.join()
                if ended.exitcode != 0:
                    raise RuntimeError(f"a process ended with {ended.exitcode}")
            return results.recv()
        finally:
            for process in processes:
                process.kill()


def compare(name, size, count, factor, measure=median_us):
    """Prints a line for each side, whichever fails. True if all ran, and the targets are met."""
    own, met = None, True
    for side, least in zip(SIDES, [None, factor, 1], strict=True):
        try:
            took = measure(side, size, count)
        except Exception as error:
            print(f"{name}, {side}: FAILED: {error}", flush=True)
            met = False
            continue
        line = f"{name}, {side}: {took:.1f} us"
        if least is None:
            own = took
        elif own is not None:
            ratio = took / own
            met &= ratio > least
            line += f", {ratio:.1f}x; {least}x is {'met' if ratio > least else 'MISSED'}"
        print(line, flush=True)
    return met


def main():
    if "--stand-in" in sys.argv:
        for side in list(SIDES)[:2]:
            assert median_us(side, 1 << 20, 6) > 0
            print(f"{side} runs")
        return 0
    met = [compare(name, *numbers) for name, numbers in SIZES.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
