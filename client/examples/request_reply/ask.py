"""Asks server.py for the squares of the numbers on the command line."""

import sys
import uuid

import numpy as np

import tensorbroker


def main() -> None:
    numbers = np.array(sys.argv[1:], dtype=np.float64)
    client = tensorbroker.connect()
    own_id = uuid.uuid4().hex
    spec = tensorbroker.TensorSpec(numbers.shape, numbers.dtype)
    with client.create_stream(f"requests/{own_id}", spec) as requests:
        # The server makes this stream once it has subscribed to ours.
        replies = client.subscribe(f"replies/{own_id}", wait=60)
        requests.publish_copy(numbers)
        print(*np.asarray(replies.receive(timeout=60)))


if __name__ == "__main__":
    main()
