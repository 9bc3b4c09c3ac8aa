"""Finds each client's stream "requests/ID", and answers it on "replies/ID" with the squares."""

import asyncio
import sys

import numpy as np

import tensorbroker


async def serve(client: tensorbroker.Client, name: str) -> None:
    try:
        with (
            client.subscribe(name, wait=0) as requests,
            client.create_stream(
                name.replace("requests/", "replies/", 1), requests.layout, wait=0
            ) as replies,
        ):
            # The client subscribes to its replies before it asks, so none is missed.
            while True:
                with await requests.receive_async() as request, replies.acquire() as reply:
                    np.square(np.asarray(request), out=np.asarray(reply))
                    replies.publish(reply, source=request.id)
    except (tensorbroker.StreamEndedError, tensorbroker.UnavailableError):
        pass  # The client has finished, or died.
    except (tensorbroker.Error, TypeError, ValueError) as error:
        print(f"{name!r}: {error}", file=sys.stderr)  # One bad client must not stop the others.


async def main() -> None:
    client = tensorbroker.connect()
    serving: dict[str, asyncio.Task[None]] = {}
    while True:
        serving = {name: task for name, task in serving.items() if not task.done()}
        for name in set(client.list_streams("requests/")) - serving.keys():
            serving[name] = asyncio.create_task(serve(client, name))
        await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(main())
