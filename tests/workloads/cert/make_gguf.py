"""Downloads SmolLM2-135M-Instruct, and writes it in llama.cpp's format, with 8-bit weights.

Usage: make_gguf.py FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import deserialize


def fetch(name: str) -> bytes:
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


config, tokenizer, chat = (
    json.loads(fetch(f"{name}.json")) for name in ("config", "tokenizer", "tokenizer_config")
)
head = config["hidden_size"] // config["num_attention_heads"]
tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda it: it[1])]
control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
merges = tokenizer["model"]["merges"]
metadata: dict[str, Any] = {
    "block_count": config["num_hidden_layers"],
    "context_length": config["max_position_embeddings"],
    "embedding_length": config["hidden_size"],
    "feed_forward_length": config["intermediate_size"],
    "head_count": config["num_attention_heads"],
    "head_count_kv": config["num_key_value_heads"],
    "layer_norm_rms_eps": config["rms_norm_eps"],
    "rope_dimension_count": head,
    "rope_freq_base": config["rope_theta"],
    "tokenizer_model": "gpt2",
    "tokenizer_pre": "smollm",
    "token_list": tokens,
    "token_types": [kinds[token in control] for token in tokens],
    "token_merges": [" ".join(pair) if isinstance(pair, list) else pair for pair in merges],
    "bos_token_id": config["bos_token_id"],
    "eos_token_id": config["eos_token_id"],
    "add_bos_token": False,
    "chat_template": chat["chat_template"],
}
writer = gguf.GGUFWriter(sys.argv[1], "llama")
for key, value in metadata.items():
    getattr(writer, f"add_{key}")(value)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for source, tensor in deserialize(fetch("model.safetensors")):
    name = names.get_name(source, try_suffixes=[".weight"])
    raw = np.frombuffer(tensor["data"], np.uint8)
    values = gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor["dtype"]])
    if ".attn_q." in name or ".attn_k." in name:
        # llama.cpp wants the two halves of each head's rows interleaved.
        values = values.reshape(-1, 2, head // 2, config["hidden_size"]).swapaxes(1, 2)
    values = values.reshape(tensor["shape"])
    kind = gguf.GGMLQuantizationType["F32" if values.ndim == 1 else "Q8_0"]
    writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
for write in (writer.write_header_to_file, writer.write_kv_data_to_file):
    write()
writer.write_tensors_to_file()
writer.close()
