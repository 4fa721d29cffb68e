"""Installs and starts the intent model in Python: on torch, and on ONNX Runtime."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rig import HERE, install

VERSION = "6.3.0"
PINS = ("torch==2.16.0", "transformers==5.27.1", "onnx==1.24.0", "onnxruntime==1.32.0")
ENGINES = {"torch": "sentence-transformers", "onnx": "ONNX Runtime", "onnx-int8": "ONNX Runtime, 8-bit"}


class Encoders(subprocess.Popen[str]):
    """One process, which times each message itself. It ends when its input is closed."""

    def __init__(self) -> None:
        python = install("sentence-transformers", VERSION, *PINS)
        words = [python, str(HERE / "encoders_main.py"), str(Path(python).parent.parent)]
        super().__init__(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        # Or its start would share the cores with a measurement.
        self.seconds("torch", "Are you ready?")

    def seconds(self, engine: str, message: str) -> float:
        assert self.stdin and self.stdout
        print(json.dumps([engine, message]), file=self.stdin, flush=True)
        return float(self.stdout.readline() or sys.exit("The model in Python has stopped."))

    def step(self, engine: str) -> Callable[[str], float]:
        return lambda message: self.seconds(engine, message)
