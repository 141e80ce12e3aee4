"""The kernels that vLLM 0.36 calls on a CPU and that the build of 0.32 lacks, in plain torch.

They replace the functions of the same names in vllm/_cpu_ops.py. They keep the books of a
batch and sample from logits; the model itself runs on compiled kernels. A *slot* is a request's
row in the runner's tables, and a *row* its place in the batch. None of them knows draft tokens,
since this runner does not speculate.
"""

import hashlib
from collections.abc import Iterator

import torch
from torch import Tensor

__all__ = [
    "apply_logit_bias_cpu",
    "combine_sampled_and_draft_tokens_cpu",
    "compute_slot_mapping_cpu",
    "cpu_topk_topp_exact",
    "gather_block_table_cpu",
    "get_prompt_logprobs_token_ids_cpu",
    "gumbel_sample_cpu",
    "post_update_cpu",
    "prepare_pos_seq_lens_cpu",
    "prepare_prefill_inputs_cpu",
]


def spans(slots: Tensor, starts: Tensor) -> Iterator[tuple[int, int, int]]:
    """Yields each request's slot, and where its tokens start and end among the batch's."""
    bounds = starts.tolist()
    return zip(slots.tolist(), bounds, bounds[1:])


def gather_block_table_cpu(table: Tensor, out: Tensor, slots: Tensor, block_counts: Tensor, _padded_rows: int) -> None:
    for row, slot in enumerate(slots.tolist()):
        out[row, : block_counts[slot]] = table[slot, : block_counts[slot]]


def compute_slot_mapping_cpu(
    table: Tensor, out: Tensor, slots: Tensor, starts: Tensor, positions: Tensor, block_size: int, enabled: bool, padding: int
) -> None:
    out.fill_(padding)
    if enabled:
        for slot, start, end in spans(slots, starts):
            at = positions[start:end]
            out[start:end] = table[slot, at // block_size].long() * block_size + at % block_size


def prepare_prefill_inputs_cpu(
    inputs: Tensor, upcoming: Tensor, slots: Tensor, starts: Tensor, tokens: Tensor, prefill_lengths: Tensor, computed: Tensor
) -> None:
    for slot, start, end in spans(slots, starts):
        left = tokens[slot, computed[slot] : prefill_lengths[slot]]
        if len(left) > 0:
            inputs[start:end] = left[: end - start]
            upcoming[0, slot] = left[end - start] if len(left) > end - start else 0


def get_prompt_logprobs_token_ids_cpu(count: int, starts: Tensor, slots: Tensor, computed: Tensor, tokens: Tensor) -> Tensor:
    following = torch.zeros(count, dtype=torch.int64)
    for slot, start, end in spans(slots, starts):
        known = tokens[slot, computed[slot] + 1 :][: end - start]
        following[start : start + len(known)] = known
    return following


def prepare_pos_seq_lens_cpu(slots: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor) -> None:
    lengths.zero_()
    for row, (slot, start, end) in enumerate(spans(slots, starts)):
        lengths[row] = computed[slot] + end - start
        positions[start:end] = computed[slot] + torch.arange(end - start)


def combine_sampled_and_draft_tokens_cpu(
    inputs: Tensor,
    slots: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prefill_lengths: Tensor,
    _drafts: Tensor,
    _logit_starts: Tensor,
    logit_count: int,
    _new_tokens: int,
) -> Tensor:
    """Feeds each decoding request its last token, and returns the places whose logits are wanted."""
    if logit_count != len(slots):
        raise NotImplementedError("these kernels know one row of logits for each request")
    for row, (slot, _, end) in enumerate(spans(slots, starts)):
        if lengths[row] > prefill_lengths[slot]:
            inputs[end - 1] = last_sampled[slot, 0]
    return starts[1 : len(slots) + 1].long() - 1


def post_update_cpu(
    slots: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    token_counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected_counts: Tensor,
    starts: Tensor | None,
    tokens: Tensor,
    totals: Tensor,
) -> None:
    for row, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        for token in sampled[row, : sampled_counts[row]].tolist():
            tokens[slot, totals[slot]] = last_sampled[slot] = token
            totals[slot] += 1
            if token_counts is not None:
                token_counts[slot, token] += 1
        computed[slot] += (0 if starts is None else starts[row + 1] - starts[row]) - rejected_counts[row]


def apply_logit_bias_cpu(
    logits: Tensor,
    slots: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed: Tensor,
    bias_counts: Tensor,
    biased: Tensor,
    biases: Tensor,
    min_lengths: Tensor,
    stop_counts: Tensor,
    has_grammar: Tensor,
    stops: Tensor,
    _any_grammar: bool,
) -> None:
    """Applies allowed_token_ids, logit_bias and min_tokens."""
    for scores, slot, position in zip(logits, slots.tolist(), positions.tolist()):
        if allowed_counts[slot] > 0:
            forbidden = torch.ones_like(scores, dtype=torch.bool)
            forbidden[allowed[slot, : allowed_counts[slot]]] = False
            scores[forbidden] = -torch.inf
        scores[biased[slot, : bias_counts[slot]]] += biases[slot, : bias_counts[slot]]
        if position + 1 < min_lengths[slot]:
            going_on = scores.index_fill(0, stops[slot, : stop_counts[slot]].long(), -torch.inf)
            # A grammar that allows only the end wins over min_tokens.
            if not has_grammar[slot] or going_on.isfinite().any():
                scores.copy_(going_on)


def cpu_topk_topp_exact(logits: Tensor, k: Tensor | None, p: Tensor | None) -> None:
    # That module imports this one.
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


def gumbel_sample_cpu(
    logits: Tensor, slots: Tensor, temperatures: Tensor, seeds: Tensor, positions: Tensor, scale: bool, _drafting: bool, _fp64: bool
) -> Tensor:
    """The noise depends on a request's seed and position alone, as on a GPU, but is not the same noise."""
    chosen = logits.argmax(dim=1)
    for row, (slot, position) in enumerate(zip(slots.tolist(), positions.tolist())):
        if temperatures[slot] > 0:
            # torch's generator keeps only 32 bits of a seed.
            digest = hashlib.blake2b(f"{int(seeds[slot])} {position}".encode(), digest_size=4).digest()
            draws = torch.empty(logits.shape[1], dtype=torch.float64)
            draws.exponential_(generator=torch.Generator().manual_seed(int.from_bytes(digest)))
            chosen[row] = (logits[row] / (temperatures[slot] if scale else 1) - draws.log()).argmax()
    return chosen
