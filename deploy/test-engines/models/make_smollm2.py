"""Write the demo's chat model, SmolLM2-135M-Instruct, as a GGUF file with 8-bit weights.

    python make_smollm2.py OUT_DIR

conda-forge's llama.cpp has no converter, and the upstream one needs torch.
The weights are Hugging Face's, under the Apache 2.0 licence.
"""

import json
import sys
from pathlib import Path
from typing import TypedDict

import gguf
import gguf_file
import numpy as np
import safetensors
from hub import Checkpoint
from numpy.typing import NDArray

SOURCE = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")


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


def add_architecture(out: gguf.GGUFWriter, config: Config) -> None:
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(out: gguf.GGUFWriter, config: Config) -> None:
    tokenizer = json.loads(SOURCE.file("tokenizer.json").read_bytes())
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    special = {t["content"]: gguf.TokenType.CONTROL for t in tokenizer["added_tokens"] if t["special"]}
    chat = json.loads(SOURCE.file("tokenizer_config.json").read_bytes())
    gguf_file.add_tokenizer(
        out, splitter="smollm", tokens=tokens, types=special, merges=tokenizer["model"]["merges"],
        bos=config["bos_token_id"], eos=config["eos_token_id"], template=chat["chat_template"],
    )


def from_bfloat16(data: bytes, shape: list[int]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    bits = np.frombuffer(data, np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(shape)


def add_tensors(out: gguf.GGUFWriter, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = safetensors.deserialize(SOURCE.file("model.safetensors").read_bytes())
    for name, tensor in sorted(tensors):
        weights = from_bfloat16(tensor["data"], tensor["shape"])
        if "q_proj" in name:
            weights = gguf_file.interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = gguf_file.interleave(weights, config["num_key_value_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)


def convert(folder: Path) -> None:
    config: Config = json.loads(SOURCE.file("config.json").read_bytes())
    with gguf_file.create(folder / "smollm2.gguf", "llama") as out:
        out.add_name(SOURCE.repo.rpartition("/")[2])
        add_architecture(out, config)
        add_tokenizer(out, config)
        add_tensors(out, config)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]))
