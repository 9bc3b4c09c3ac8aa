"""GPT-2 in three forked workers that share one copy of its weights.

They go through a swap, a killed worker and a restart of the daemon, and each time their tokens are
compared with those of plain transformers. It needs `pip install torch transformers`.
"""

import multiprocessing
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download

import tensorbroker
from tensorbroker.torch import follow_weights

MODEL = "openai-community/gpt2"
TBCTL = Path(tensorbroker.__file__).parent / "bin/tbctl"

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
transformers.logging.set_verbosity_error()
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
config = transformers.AutoConfig.from_pretrained(MODEL)
prompt = tokenizer("A camera and a model share", return_tensors="pt")


def generate(model: Any) -> list[int]:
    return list(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0].tolist())


def serve(requests: Connection) -> None:
    with torch.device("meta"):  # So it has no weights of its own.
        model = transformers.GPT2LMHeadModel(config)
    with follow_weights(model, tensorbroker.connect(), "gpt2") as weights:
        while requests.recv():
            with weights.pinned() as generation:
                requests.send((generation, generate(model)))


class Worker:
    def __init__(self) -> None:
        self.requests, theirs = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=serve, args=[theirs], daemon=True)
        self.process.start()
        theirs.close()

    def tokens(self, generation: int) -> list[int]:
        """Asks until the answer is from those weights."""
        while True:
            self.requests.send(True)
            used, tokens = self.requests.recv()
            if used == generation:
                return list(tokens)
            time.sleep(0.1)

    def copies(self) -> set[str]:
        """The daemon's buffers that it maps, by inode."""
        maps = Path(f"/proc/{self.process.pid}/maps").read_text().splitlines()
        return {line.split()[4] for line in maps if "/memfd:" in line}


def report(step: str, workers: list[Worker], generation: int, wanted: list[int]) -> None:
    right = sum(worker.tokens(generation) == wanted for worker in workers)
    copies = len(set().union(*(worker.copies() for worker in workers)))
    text = tokenizer.decode(wanted)
    print(f"{step}: {right} of 3 workers agree with transformers, from {copies} copy: {text!r}")
    sys.stdout.flush()


def load() -> int:
    weights = hf_hub_download(MODEL, "model.safetensors")
    subprocess.run([TBCTL, "load", "gpt2", weights], check=True, stdout=sys.stderr)
    return tensorbroker.connect().open_set("gpt2").generation


def main() -> None:
    daemon = tensorbroker.local_daemon()
    generation = load()
    workers = [Worker() for _ in range(3)]
    plain = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    original = generate(plain)
    report("loaded", workers, generation, original)

    with torch.no_grad():  # This stands in for fine-tuning.
        plain.transformer.h[-1].mlp.c_proj.weight.neg_()
    tuned = generate(plain)
    generation = tensorbroker.connect().put("gpt2", plain.state_dict())
    del plain
    report("swapped", workers, generation, tuned)

    workers[0].process.kill()
    workers[0] = Worker()
    report("a worker was killed", workers, generation, tuned)

    # Under systemd the name would survive. A private daemon forgets it, and the workers carry on.
    daemon.close()
    report("with no daemon", workers, generation, tuned)
    tensorbroker.local_daemon(daemon.runtime_dir)
    report("restarted", workers, load(), original)


if __name__ == "__main__":
    main()
