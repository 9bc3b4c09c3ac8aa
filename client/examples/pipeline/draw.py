"""Prints the label of each picture on "outputs", and saves the last with its label drawn on."""

import argparse
import contextlib
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import tensorbroker


def describe(scores: tensorbroker.Tensor, labels: list[str]) -> str:
    logits = np.asarray(scores).ravel()
    best = int(logits.argmax())
    probability = 1 / np.exp(logits.astype(np.float64) - logits[best]).sum()
    return f"{labels[best] if best < len(labels) else f'class {best}'} ({probability:.0%})"


def draw(frame: tensorbroker.Frame, text: str) -> Image.Image:
    picture = Image.fromarray(np.asarray(frame))
    size = max(12, picture.height // 15)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, picture.width, size * 1.5), fill="black")
    pen.text((size / 2, size / 6), text, fill="white", font=ImageFont.load_default(size))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="where to save it")
    parser.add_argument("--labels", type=Path, help="a class's name on each line")
    args = parser.parse_args()
    labels = args.labels.read_text(encoding="utf-8-sig").splitlines() if args.labels else []

    last = None
    with contextlib.suppress(KeyboardInterrupt):
        for frame in tensorbroker.connect().subscribe("outputs", wait=None):
            _picture, _model_input, scores, *_ = frame
            last = frame, describe(scores, labels)
            print(f"frame {(frame.source or frame.id).sequence}: {last[1]}", flush=True)
    if last is None:
        sys.exit("no result came")
    draw(*last).save(args.picture)


if __name__ == "__main__":
    main()
