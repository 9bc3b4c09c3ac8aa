"""Three workers serve a model. One is killed with requests in hand, and no call fails."""

import asyncio
import multiprocessing
import time

import numpy as np

import tensorbroker as tb

ROW = tb.TensorSpec((256,), "float32")


def work() -> None:
    client = tb.connect(name="worker")
    weights = np.asarray(client.open("weights"))  # One copy for all of them.
    for request in client.serve("model"):
        with request:
            time.sleep(0.01)  # As a larger model would.
            reply = request.acquire(ROW)
            np.matmul(weights, np.asarray(request.frame), out=np.asarray(reply))
            request.reply(reply)


async def ask(caller: tb.Caller, number: int) -> bool:
    request = await caller.acquire_async(ROW)
    np.asarray(request)[...] = number
    with await caller.call_async(request, retries=1) as reply:
        return bool((np.asarray(reply) == 2 * number).all())


async def main() -> None:
    client = tb.connect(name="caller")
    client.put("weights", 2 * np.eye(256, dtype="float32"))
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=work, daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
    caller = client.create_caller("model")
    while caller.worker_count < 3:
        await asyncio.sleep(0.05)

    calls = [asyncio.create_task(ask(caller, number)) for number in range(120)]
    await calls[30]
    workers[0].kill()
    right = sum(await asyncio.gather(*calls))
    print(f"{right} of {len(calls)} replies are right, and {caller.worker_count} workers are left")
    client.unbind("weights")


if __name__ == "__main__":
    asyncio.run(main())
