"""Runs in sentence-transformers' environment. Argument: a folder that keeps the exports to ONNX.

Each line of input is `[engine, message]`, and is answered with the seconds from the text to its embedding.
"""

# mypy: disable-error-code="import-not-found"

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"  # The gateway's.
PROBE = "Could you take a little off the price of the tandem, if I order it today?"
LEAST_LIKENESS = 0.97


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """The encoder with its pooling. One message has no padding, so it needs no mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model[0].auto_model

    def forward(self, ids: Any) -> Any:
        return self.encoder(input_ids=ids).last_hidden_state.mean(dim=1)


def kept(file: Path, write: Callable[[Path], object]) -> Path:
    if not file.exists():
        write(unfinished := file.with_suffix(".part"))
        unfinished.rename(file)
    return file


def export(model: Any, file: Path) -> None:
    ids = torch.tensor([model.tokenizer.encode("How much is it?")])
    axes = {"ids": {1: "tokens"}}
    torch.onnx.export(
        Embedding(model).eval(), (ids,), file, input_names=["ids"], dynamic_axes=axes, dynamo=False
    )


def on_onnx(model: Any, file: Path) -> Callable[[str], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    tokenizer = model.tokenizer.backend_tokenizer
    return lambda message: session.run(None, {"ids": [tokenizer.encode(message).ids]})[0][0]


def main() -> None:
    # What the libraries print must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    folder, model = Path(sys.argv[1]), SentenceTransformer(MODEL, revision=REVISION, device="cpu")
    exported = kept(folder / "model.onnx", lambda file: export(model, file))
    quantized = kept(folder / "model-int8.onnx", lambda file: quantize_dynamic(exported, file))
    engines = {
        "torch": lambda message: model.encode(message, show_progress_bar=False),
        "onnx": on_onnx(model, exported),
        "onnx-int8": on_onnx(model, quantized),
    }
    for name, embed in engines.items():
        if (likeness := model.similarity(embed(PROBE), model.encode(PROBE)).item()) < LEAST_LIKENESS:
            sys.exit(f"{name} gives another embedding: its cosine to torch's is {likeness:.3f}")
    for engine, message in map(json.loads, sys.stdin):
        started = time.perf_counter()
        engines[engine](message)
        print(time.perf_counter() - started, file=answers, flush=True)


main()
