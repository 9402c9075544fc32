"""From a Llama-layout model in safetensors to a GGUF file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from handrail._base.errors import ConfigurationError

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# llama.cpp knows each way of splitting text by a name. The steps in tokenizer.json say which it is.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def check(folder: Path) -> str:
    """Return the name of the model's text splitter, or say why the model cannot be converted."""
    config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
    splitting = tokenizer.get("pre_tokenizer") or {}
    splitter = _SPLITTERS.get(tuple(step.get("type") for step in splitting.get("pretokenizers", [splitting])))
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if config.get("model_type") != "llama":
        obstacle = f"its layout is {config.get('model_type')!r}, not Llama's"
    elif rope.get("rope_type", rope.get("type", "default")) != "default" or config.get("quantization_config"):
        obstacle = "it has scaled positions or quantized weights"
    elif splitter is None or tokenizer["model"].get("type") != "BPE":
        obstacle = "its tokenizer is not of SmolLM's or GPT-2's kind"
    else:
        return splitter
    raise ConfigurationError(f"it cannot be converted here: {obstacle}. Name a GGUF build of it instead.")


def convert(folder: Path, target: Path) -> None:
    config = _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(folder):
        if name.endswith("inv_freq"):
            continue
        if ".q_proj." in name or ".k_proj." in name:
            # Transformers keeps each head's rotated halves apart; llama.cpp interleaves them.
            halves = tensor.reshape(heads if ".q_proj." in name else shared_heads, 2, head_size // 2, -1)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        known = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if known is None:
            raise ConfigurationError(f"its tensor {name} is not Llama's. Name a GGUF build of it instead.")
        writer.add_tensor(known, tensor.astype(np.float16 if tensor.ndim > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer, options = _read(folder / "tokenizer.json"), _read(folder / "tokenizer_config.json")
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    rows = [tokens.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(check(folder))
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    if "add_bos_token" not in options:
        writer.add_add_bos_token(False)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            header_size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(header_size, path.stat().st_size)))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start = 8 + header_size + entry["data_offsets"][0]
            count = int(np.prod(entry["shape"]))
            tensor = np.fromfile(path, _STORED_AS[entry["dtype"]], count, offset=start).reshape(
                entry["shape"]
            )
            if entry["dtype"] == "BF16":  # The upper half of a float32.
                tensor = (tensor.astype(np.uint32) << 16).view(np.float32)
            yield name, tensor
