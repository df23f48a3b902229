"""Compares pathprobe's embeddings with those of ONNX Runtime, and prints each text's tokens and
cosine as JSON.

Usage: against_onnx.py EMBED_PROGRAM MODEL_DIRECTORY
"""

import json
import math
import subprocess
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
INNER_TOKENS = 254
STORY = " ".join(
    f"On day {day} the {who} found that the {what} had changed, and wrote down why."
    for day, who, what in zip(
        range(1, 241),
        ["engineer", "auditor", "gardener"] * 80,
        ["latency", "ledger", "weather", "tide", "price"] * 48,
        strict=True,
    )
)
TEXTS = [
    "",
    "Paris.",
    "The pipeline does worse than its second agent alone.",
    "Zoë zahlt 12,50 € für die Straßenbahn. 東京は雨です。 🙂",
    'def f(x):\n\treturn {"a": x ** 2}  # [SEP] \x00',
    "word " * INNER_TOKENS,
    "word " * (INNER_TOKENS + 1),
    STORY[:1500],
    STORY,
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.padding = None
tokenizer.truncation = None
encoder = tokenizer.compile()
session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def reference(tokens: list[int]) -> np.ndarray:
    """The mean over the tokens of equal chunks, each framed by [CLS] and [SEP]."""
    first, *inner, last = tokens
    count = max(1, math.ceil(len(inner) / INNER_TOKENS))
    ends = [len(inner) * number // count for number in range(count + 1)]
    states = []
    for start, end in zip(ends, ends[1:], strict=False):
        ids = np.array([[first, *inner[start:end], last]], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states.append(session.run(None, inputs)[0][0])
    return np.concatenate(states).astype(np.float64).mean(axis=0)


ours = json.loads(subprocess.check_output(sys.argv[1:], input=json.dumps(TEXTS).encode()))
results = []
for text, vector in zip(TEXTS, np.array(ours), strict=True):
    tokens = [int(token) for token in encoder.encode(text).ids]
    theirs = reference(tokens)
    cosine = vector @ theirs / np.linalg.norm(vector) / np.linalg.norm(theirs)
    results.append({"tokens": len(tokens), "cosine": cosine})
print(json.dumps(results))
