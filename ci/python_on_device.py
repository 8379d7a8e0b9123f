"""Judges a right and a wrong PyTorch function on the device that is named, for the GPU bundle."""

import sys
from typing import Literal

import torch

import quantcheck


def add(stream: torch.Tensor, update: torch.Tensor) -> None:
    stream += update


def subtract(stream: torch.Tensor, update: torch.Tensor) -> None:
    stream -= update


def main() -> None:
    device: Literal["cpu", "gpu"] = "cpu" if sys.argv[1] == "cpu" else "gpu"
    for function, wanted in ((add, "pass"), (subtract, "fail")):
        report = quantcheck.check(function, "model.residual", device=device, tensors="torch", failures=None)
        print(report)
        if report.verdict != wanted:
            sys.exit(f"The verdict should have been '{wanted}'.")


if __name__ == "__main__":
    main()
