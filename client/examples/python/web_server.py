"""A web server in front of workers that answer in batches, and can be upgraded under load.

usage: web_server.py web [PORT]      it needs aiohttp
       web_server.py work VERSION    start any number, and end one with SIGTERM

Try it: curl --data '[1, 2, 3, 4]' localhost:8080/score
"""

import signal
import socket
import sys
import threading
from contextlib import suppress

import numpy as np
from aiohttp import web

import tensorbroker as tb

FEATURES = 4
WEIGHTS = np.arange(FEATURES)


def answer(requests: list[tb.Request], version: str) -> None:
    batch, rows = [], []
    for request in requests:
        try:
            rows.append(np.asarray(request.frame, "float64").reshape(FEATURES))
            batch.append(request)
        except (TypeError, ValueError):  # One bad request must not cost the others, or the worker.
            request.fail(f"a request is one tensor of {FEATURES} numbers", "INVALID_ARGUMENT")
    scores = np.reshape(rows, (-1, FEATURES)) @ WEIGHTS
    for request, score in zip(batch, scores, strict=True):
        request.reply_copy(score, user_data=f"{version} {len(batch)}".encode())


def work(version: str) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    # When this server closes, the requests that it has not received go to the others.
    with tb.connect(name=f"scorer {version}").serve("scorer") as server:
        print("serving", flush=True)
        while not stopping.is_set():
            with suppress(tb.DeadlineExceededError):
                answer(server.receive_batch(16, wait=0.002, timeout=0.2), version)


def serve_http(port: str = "8080") -> None:
    caller = tb.connect(name="web").create_caller("scorer")

    async def score(request: web.Request) -> web.Response:
        try:
            features = np.asarray_chkfinite(await request.json(), "float32").reshape(FEATURES)
        except (OverflowError, TypeError, ValueError):
            raise web.HTTPBadRequest(text=f"send a JSON list of {FEATURES} numbers\n") from None
        try:
            reply = await caller.call_async(features)
        except tb.Error as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        version, batch = reply.user_data.decode().rsplit(" ", 1)
        return web.json_response(
            {"score": float(np.asarray(reply)), "version": version, "batch": int(batch)}
        )

    app = web.Application()
    app.router.add_post("/score", score)
    listener = socket.create_server(("127.0.0.1", int(port)))
    print(f"listening on port {listener.getsockname()[1]}", flush=True)
    # If a client hangs up, its call is cancelled.
    web.run_app(app, sock=listener, handler_cancellation=True, print=None)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["work", version]:
            work(version)
        case ["web", *port] if len(port) <= 1:
            serve_http(*port)
        case _:
            sys.exit(__doc__)
