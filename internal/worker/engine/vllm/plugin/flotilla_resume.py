"""Lets vLLM take up an answer that another engine began.

A request whose `kv_transfer_params` has `flotilla_output_ids` starts as one that was preempted after
generating these tokens. So they cost one prefill, and count as output for penalties, budgets and
`min_tokens`. Its grammar is advanced over them, and the frontend gets them ahead of the first new
token, so its parsers and stop strings see the whole answer. No other request is touched.

This reaches into the scheduler, and so does nothing on a release that it was not tested with.
A worker finds out by trying it.
"""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams

FIELD = "flotilla_output_ids"
OLDEST, NEWEST = (0, 32), (0, 36)


def register() -> None:
    """vLLM calls this in each of its processes."""
    from vllm.version import __version__

    if not OLDEST <= tuple(int(number) for number in re.findall(r"\d+", __version__)[:2]) <= NEWEST:
        return
    patch_scheduler()


def carried_ids(params: SamplingParams | None) -> list[int]:
    transfer = (params and params.extra_args or {}).get("kv_transfer_params")
    return transfer.get(FIELD, []) if isinstance(transfer, dict) else []


def can_carry(scheduler: Any, request: Any, ids: object) -> bool:
    vocabulary = scheduler.vllm_config.model_config.get_vocab_size()
    return (
        isinstance(ids, list)
        and all(type(token) is int and 0 <= token < vocabulary for token in ids)
        and len(ids) < min(request.max_tokens, scheduler.max_model_len - request.num_prompt_tokens)
        and request.sampling_params.num_logprobs is None
        and scheduler.connector is None
    )


def patch_scheduler() -> None:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import FinishReason
    from vllm.v1.request import RequestStatus
    from vllm.v1.structured_output import StructuredOutputManager

    add_request, update_from_output, grammar_bitmask = Scheduler.add_request, Scheduler.update_from_output, StructuredOutputManager.grammar_bitmask
    # By request id, until the request's first output: its tokens, and whether its grammar took them.
    unreported: dict[str, list[int]] = {}
    accepted: dict[str, bool] = {}

    @functools.wraps(add_request)
    def add_with_output(self: Any, request: Any) -> None:
        if ids := carried_ids(request.sampling_params):
            if can_carry(self, request, ids):
                request.append_output_token_ids(ids)
                request.num_preemptions = 1  # or a cache hit beyond the prompt would fail an assertion
                unreported[request.request_id] = ids
            else:
                del request.sampling_params.extra_args["kv_transfer_params"][FIELD]
        add_request(self, request)

    @functools.wraps(grammar_bitmask)
    def advance_then_mask(self: Any, requests: dict[str, Any], constrained: list[str], *args: Any, **kwargs: Any) -> Any:
        for name in unreported:
            if name in constrained and name not in accepted:
                accepted[name] = self.accept_tokens(requests[name], unreported[name])
        return grammar_bitmask(self, requests, constrained, *args, **kwargs)

    @functools.wraps(update_from_output)
    def report_carried(self: Any, *args: Any, **kwargs: Any) -> Any:
        batches = update_from_output(self, *args, **kwargs)
        if not unreported:
            return batches
        for output in (output for batch in batches.values() for output in batch.outputs):
            if output.new_token_ids and (ids := unreported.pop(output.request_id, None)):
                output.new_token_ids = ids + output.new_token_ids
                if not accepted.pop(output.request_id, True):
                    self.finish_requests(output.request_id, RequestStatus.FINISHED_ERROR)
                    output.new_token_ids, output.finish_reason = [], FinishReason.ERROR
        for name in unreported.keys() - self.requests.keys():  # aborted
            del unreported[name]
            accepted.pop(name, None)
        return batches

    Scheduler.add_request, Scheduler.update_from_output, StructuredOutputManager.grammar_bitmask = add_with_output, report_carried, advance_then_mask

    try:
        from vllm.v1.worker.gpu_input_batch import CachedRequestState
    except ImportError:
        return
    post_init = CachedRequestState.__post_init__

    def with_output(self: Any) -> None:
        post_init(self)
        self.output_token_ids = self.output_token_ids or list(carried_ids(self.sampling_params))

    CachedRequestState.__post_init__ = with_output
