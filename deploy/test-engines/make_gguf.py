"""Write a Llama-architecture model of the SmolLM2 family as an F16 GGUF file.

    python make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct OUT.gguf

conda-forge's llama.cpp has no converter, and the upstream one needs torch.
This needs only: pip install gguf huggingface_hub safetensors
"""

import json
import sys
from pathlib import Path
from typing import TypedDict

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray


class Config(TypedDict):
    """The fields of config.json that are used."""

    num_hidden_layers: int
    max_position_embeddings: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    rope_theta: float
    rms_norm_eps: float
    bos_token_id: int
    eos_token_id: int


def download(repo: str, name: str) -> bytes:
    return Path(hf_hub_download(repo, name)).read_bytes()


def add_architecture(out: gguf.GGUFWriter, config: Config) -> None:
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(out: gguf.GGUFWriter, repo: str, config: Config) -> None:
    tokenizer = json.loads(download(repo, "tokenizer.json"))
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    kind = gguf.TokenType
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([kind.CONTROL if t in special else kind.NORMAL for t in tokens])
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    chat = json.loads(download(repo, "tokenizer_config.json"))
    out.add_chat_template(chat["chat_template"])


def from_bfloat16(data: bytes, shape: list[int]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    bits = np.frombuffer(data, np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(shape)


def interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows; the checkpoint pairs each head's halves."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def add_tensors(out: gguf.GGUFWriter, repo: str, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = safetensors.deserialize(download(repo, "model.safetensors"))
    for name, tensor in sorted(tensors):
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is {tensor['dtype']}; only BF16 weights are converted")
        weights = from_bfloat16(tensor["data"], tensor["shape"])
        if "q_proj" in name:
            weights = interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave(weights, config["num_key_value_heads"])
        out.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)),
            weights.astype(np.float16) if weights.ndim == 2 else weights,
        )


def convert(repo: str, path: str) -> None:
    config: Config = json.loads(download(repo, "config.json"))
    out = gguf.GGUFWriter(path, "llama")
    out.add_name(repo.rpartition("/")[2])
    add_architecture(out, config)
    add_tokenizer(out, repo, config)
    add_tensors(out, repo, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(sys.argv[1], sys.argv[2])
