"""Lets vLLM take up an answer that another engine began.

A request whose `kv_transfer_params` has `flotilla_output_ids` starts as one that was preempted after
generating these tokens. So they cost one prefill, and count as output for penalties, budgets and
`min_tokens`. Its grammar is advanced over them, and the frontend gets them ahead of the first new
token, so its parsers and stop strings see the whole answer. No other request is touched.

vLLM has no public way to do this, so the plugin wraps six methods. Outside the releases and setups that
it knows, it ignores the field. A worker finds that out by trying, and checks every answer in any case.
"""

from __future__ import annotations

import asyncio
import collections
import functools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import EngineCoreOutputs, EngineCoreRequest
    from vllm.v1.request import Request
    from vllm.v1.structured_output import StructuredOutputManager

FIELD = "flotilla_output_ids"
OLDEST, NEWEST = (0, 32), (0, 36)


def register() -> None:
    """vLLM calls this once in each of its processes."""
    from vllm.platforms import current_platform
    from vllm.version import __version__

    release = tuple(int(number) for number in re.findall(r"\d+", __version__)[:2])
    if OLDEST <= release <= NEWEST and (current_platform.is_cuda_alike() or current_platform.is_cpu()):
        wrap_scheduler()
        wrap_frontend()
        wrap_older_runner()


def carried_ids(params: SamplingParams | None) -> list[int]:
    transfer = (params and params.extra_args or {}).get("kv_transfer_params")
    return transfer.get(FIELD, []) if isinstance(transfer, dict) else []


def can_carry(scheduler: Scheduler, request: Request, ids: object) -> bool:
    config = scheduler.vllm_config
    # The older runner needs this plugin too, and another machine may lack it.
    one_machine = config.parallel_config.distributed_executor_backend in ("uni", "mp") and config.parallel_config.nnodes == 1
    return (
        type(scheduler).__name__ in ("Scheduler", "AsyncScheduler")
        and scheduler.connector is None
        and (one_machine or getattr(scheduler, "use_v2_model_runner", True))
        and request.sampling_params.num_logprobs is None  # the carried tokens would have none
        and isinstance(ids, list)
        and len(ids) < min(request.max_tokens, scheduler.max_model_len - request.num_prompt_tokens)
        and all(type(token) is int for token in ids)
        and 0 <= min(ids) <= max(ids) < config.model_config.get_vocab_size()
        # The answer has ended, which vLLM would not see: it looks only at a new token.
        and ids[-1] not in (request.sampling_params.eos_token_id, *(request.sampling_params.stop_token_ids or ()))
    )


def count_prefill(request: Request, cached: int) -> None:
    """The scheduler counts only the prefill of a request that was never preempted."""
    if (stats := request.prefill_stats) and not stats.num_prompt_tokens:
        prompt = request.num_prompt_tokens
        stats.set(num_prompt_tokens=prompt, num_local_cached_tokens=min(cached, prompt), num_external_cached_tokens=0)


def wrap_scheduler() -> None:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine import FinishReason
    from vllm.v1.request import RequestStatus
    from vllm.v1.structured_output import StructuredOutputManager

    add_request, update_from_output = Scheduler.add_request, Scheduler.update_from_output
    grammar_bitmask = StructuredOutputManager.grammar_bitmask
    # By request id, until the request's first output: its tokens, and whether its grammar took them.
    unreported: dict[str, list[int]] = {}
    accepted: dict[str, bool] = {}

    @functools.wraps(add_request)
    def add_with_output(self: Scheduler, request: Request) -> None:
        if ids := carried_ids(request.sampling_params):
            if can_carry(self, request, ids):
                request.append_output_token_ids(ids)
                request.num_preemptions = 1  # or a cache hit beyond the prompt would fail an assertion
                unreported[request.request_id] = ids
            else:
                del request.sampling_params.extra_args["kv_transfer_params"][FIELD]
        add_request(self, request)

    @functools.wraps(grammar_bitmask)
    def advance_then_mask(self: StructuredOutputManager, requests: dict[str, Request], constrained: list[str], *args: Any, **kwargs: Any) -> Any:
        for name, ids in unreported.items():
            if name in constrained and name not in accepted:
                accepted[name] = self.accept_tokens(requests[name], ids)
        return grammar_bitmask(self, requests, constrained, *args, **kwargs)

    @functools.wraps(update_from_output)
    def report_carried(self: Scheduler, scheduler_output: SchedulerOutput, *args: Any, **kwargs: Any) -> dict[int, EngineCoreOutputs]:
        if not unreported:
            return update_from_output(self, scheduler_output, *args, **kwargs)
        for begun in scheduler_output.scheduled_new_reqs:
            if begun.req_id in unreported and (request := self.requests.get(begun.req_id)):
                count_prefill(request, begun.num_computed_tokens)
        batches = update_from_output(self, scheduler_output, *args, **kwargs)
        for output in (output for batch in batches.values() for output in batch.outputs):
            if output.new_token_ids and (ids := unreported.pop(output.request_id, None)):
                output.new_token_ids = ids + output.new_token_ids
                if not accepted.pop(output.request_id, True):
                    self.finish_requests(output.request_id, RequestStatus.FINISHED_ERROR)
                    output.new_token_ids, output.finish_reason = [], FinishReason.ERROR
        for name in [name for name in unreported if name not in self.requests]:  # aborted
            del unreported[name]
            accepted.pop(name, None)
        return batches

    Scheduler.add_request, Scheduler.update_from_output = add_with_output, report_carried
    StructuredOutputManager.grammar_bitmask = advance_then_mask


def wrap_frontend() -> None:
    """Has the Python frontend's parsers read the carried tokens one by one. Some go wrong on a whole answer at once."""
    from vllm.v1.engine import EngineCoreOutput
    from vllm.v1.engine.output_processor import OutputProcessor, RequestOutputCollector

    class UnmergedCollector(RequestOutputCollector):
        backlog: collections.deque[Any]

        def put(self, output: Any) -> None:
            self.backlog.append(output)
            self.ready.set()

        def get_nowait(self) -> None:
            """Gives nothing, so that other streams get their turns during a long backlog."""

        async def get(self) -> Any:
            await asyncio.sleep(0)
            while not self.backlog:
                self.ready.clear()
                await self.ready.wait()
            if isinstance(output := self.backlog.popleft(), Exception):
                raise output
            return output

    add_request, process_outputs = OutputProcessor.add_request, OutputProcessor.process_outputs
    expected: dict[str, list[int]] = {}  # by request id, until its first output

    @functools.wraps(add_request)
    def add_and_expect(self: OutputProcessor, request: EngineCoreRequest, *args: Any, **kwargs: Any) -> None:
        add_request(self, request, *args, **kwargs)
        if (ids := carried_ids(request.sampling_params)) and isinstance(ids, list):
            queue = self.request_states[request.request_id].queue
            if type(queue) is RequestOutputCollector:
                queue.__class__, queue.backlog = UnmergedCollector, collections.deque()
                expected[request.request_id] = ids

    @functools.wraps(process_outputs)
    def replay_then_process(self: OutputProcessor, outputs: list[EngineCoreOutput], *args: Any, **kwargs: Any) -> Any:
        stopped = []
        for output in outputs if expected else ():
            name, tokens = output.request_id, output.new_token_ids
            ids = expected.pop(name, []) if tokens else []
            if 0 < len(ids) < len(tokens) and tokens[: len(ids)] == ids and (state := self.request_states.get(name)):
                # A call of its own leaves the batch's places and the statistics as they are.
                replayed = [EngineCoreOutput(name, [token], prefill_stats=output.prefill_stats) for token in ids]
                stopped += process_outputs(self, replayed).reqs_to_abort
                output.new_token_ids, state.is_prefilling = tokens[len(ids) :], True
        for name in [name for name in expected if name not in self.request_states]:  # aborted
            del expected[name]
        processed = process_outputs(self, outputs, *args, **kwargs)
        processed.reqs_to_abort.extend(stopped)
        return processed

    OutputProcessor.add_request, OutputProcessor.process_outputs = add_and_expect, replay_then_process


def wrap_older_runner() -> None:
    """It takes a request that it has not seen for one without output. The newer runner is told all tokens."""
    try:
        from vllm.v1.worker.gpu_input_batch import CachedRequestState
    except ModuleNotFoundError:
        return
    post_init = CachedRequestState.__post_init__

    @functools.wraps(post_init)
    def start_with_output(self: CachedRequestState) -> None:
        post_init(self)
        self.output_token_ids = self.output_token_ids or list(carried_ids(self.sampling_params))

    CachedRequestState.__post_init__ = start_with_output
