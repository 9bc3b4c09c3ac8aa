"""Exports a timm classifier to FOLDER/model.onnx, and its class names to FOLDER/labels.txt."""

import argparse
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--name", default="timm/resnet18.a1_in1k", help="on Hugging Face")
    args = parser.parse_args()

    model = timm.create_model(f"hf-hub:{args.name}", pretrained=True).eval()
    args.folder.mkdir(parents=True, exist_ok=True)
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(
        model, example, args.folder / "model.onnx", output_names=["logits"], external_data=False
    )
    classes = ImageNetInfo()
    labels = (classes.index_to_description(i) + "\n" for i in range(classes.num_classes()))
    (args.folder / "labels.txt").write_text("".join(labels), encoding="utf-8")


if __name__ == "__main__":
    main()
