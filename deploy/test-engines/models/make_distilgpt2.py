"""Turn distilgpt2 into a test model for all three engines: a Hugging Face folder and a GGUF file.

    python make_distilgpt2.py OUT_DIR

It adds a chat template, and repeats the position embeddings so that the context is 8,192 tokens.
Its answers are poor, but they depend on the whole context, which is what the tests need.
The weights are Hugging Face's, under the Apache 2.0 licence.
"""

import json
import shutil
import sys
from pathlib import Path

import gguf
import gguf_file
import numpy as np
from hub import Checkpoint
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

SOURCE = Checkpoint("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa")
CONTEXT = 8192
END = "<|endoftext|>"
TEMPLATE = (
    "{% if tools %}tools: {{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
Tensors = dict[str, NDArray[np.float32]]


def load_tensors() -> Tensors:
    saved = load_file(SOURCE.file("model.safetensors"))
    masks = (".attn.bias", ".attn.masked_bias")
    tensors = {n.removeprefix("transformer."): t for n, t in saved.items() if not n.endswith(masks)}
    positions = tensors["wpe.weight"]
    tensors["wpe.weight"] = np.resize(positions, (CONTEXT, positions.shape[1]))
    return tensors


def write_folder(tensors: Tensors, out: Path) -> None:
    for name in ("tokenizer.json", "vocab.json", "merges.txt"):
        shutil.copyfile(SOURCE.file(name), out / name)
    config = json.loads(SOURCE.file("config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | {"n_positions": CONTEXT, "n_ctx": CONTEXT}))
    tokenizer = {"tokenizer_class": "GPT2Tokenizer", "eos_token": END, "bos_token": END, "model_max_length": CONTEXT}
    (out / "tokenizer_config.json").write_text(json.dumps(tokenizer | {"chat_template": TEMPLATE}))
    save_file({f"transformer.{n}": t for n, t in tensors.items()}, out / "model.safetensors", {"format": "pt"})


def add_model(writer: gguf.GGUFWriter, tensors: Tensors, out: Path) -> None:
    config = json.loads((out / "config.json").read_text())
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    model = json.loads((out / "tokenizer.json").read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    end = tokens.index(END)
    gguf_file.add_tokenizer(
        writer, splitter="gpt-2", tokens=tokens, types={END: gguf.TokenType.CONTROL}, merges=model["merges"], bos=end, eos=end, template=TEMPLATE
    )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in sorted(tensors.items()):
        is_conv1d = name.startswith("h.") and tensor.ndim == 2  # stored transposed
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.T.copy() if is_conv1d else tensor)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    weights = load_tensors()
    write_folder(weights, folder)
    with gguf_file.create(folder / "distilgpt2.gguf", "gpt2") as file:
        add_model(file, weights, folder)
