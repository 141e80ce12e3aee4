"""The parts of a GGUF file that all the models write alike."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray


@contextmanager
def create(path: Path, architecture: str) -> Iterator[gguf.GGUFWriter]:
    """Writes the file when the block ends, unless it fails."""
    writer = gguf.GGUFWriter(path, architecture)
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(
    writer: gguf.GGUFWriter,
    *,
    splitter: str,
    tokens: list[str],
    types: Mapping[str, gguf.TokenType],
    merges: list[str],
    bos: int,
    eos: int,
    template: str,
) -> None:
    """Adds a byte-level BPE that puts no token before a prompt. types has the tokens that are not normal."""
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(bos)
    writer.add_eos_token_id(eos)
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows; a checkpoint pairs each head's halves."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)
