"""A SmolLM checkpoint as a quantised GGUF file, without torch."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantisation
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

# llama.cpp's names for an architecture and for the way that its tokenizer splits text.
_FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe")}


def convert(files: Sequence[Path], target: Path) -> None:
    """`files` are the config, the tokenizer, the tokenizer's config, and then the weights."""
    config, tokenizer, chat = (json.loads(path.read_bytes()) for path in files[:3])
    architecture, splitter = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    try:
        _add_architecture(writer, config)
        _add_tokenizer(writer, config, tokenizer, splitter)
        if "chat_template" in chat:
            writer.add_chat_template(chat["chat_template"])
        _add_tensors(writer, config, architecture, files[3:])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], splitter: str
) -> None:
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(
    writer: gguf.GGUFWriter, config: dict[str, Any], architecture: gguf.MODEL_ARCH, shards: Sequence[Path]
) -> None:
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = [tensor for shard in shards for tensor in _bfloat16_tensors(shard)]
    for name, bits in track(tensors, "Converting", console=Console(stderr=True)):
        tensor = (bits.astype(np.uint32) << 16).view(np.float32)
        if count := heads.get(name.split(".")[-2]):
            # Transformers pairs the two halves of a head for RoPE; llama.cpp pairs neighbouring rows.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = _quantisation(name, tensor.ndim)
        renamed = names.get_name(name, try_suffixes=(".weight",))
        assert renamed
        writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)


def _quantisation(name: str, dimensions: int) -> Quantisation:
    if dimensions == 1:
        return Quantisation.F32
    return Quantisation.Q8_0 if "embed_tokens" in name else Quantisation.Q4_0


def _bfloat16_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Each tensor's raw bits, since NumPy has no bfloat16."""
    with SafetensorsLocal(path) as tensors:
        for name, tensor in tensors.items():
            yield name, tensor.mmap_bytes().view(np.uint16).reshape(tensor.shape)
