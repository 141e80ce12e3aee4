"""Writes from-source.jsonl: replies that SGLang cannot give on a CPU.

They are not recordings. SGLang's own classes and functions build them from
made-up counts. Run this with the Python that sglang.sh installs.
"""

import json

from sglang.srt.entrypoints.openai import protocol as api
from sglang.srt.entrypoints.openai.utils import spec_tokens_details_from_meta_info
from sglang.srt.managers.load_snapshot import LoadSnapshot
from sglang.srt.speculative.spec_decoding_metrics import populate_spec_info

MODEL = "distilgpt2"
USAGE = api.UsageInfo(prompt_tokens=2, completion_tokens=8, total_tokens=10)


def emit(name: str, path: str, reply: str, status: int = 200) -> None:
    kind = "text/event-stream" if reply.startswith("data:") else "application/json"
    exchange = {"name": name, "path": path, "status": status, "content_type": kind, "reply": reply}
    print(json.dumps(exchange, separators=(",", ":")))


def meta_info(histogram: list[int]) -> dict[str, object]:
    """The figures of a sequence under --speculative-num-draft-tokens 4."""
    meta: dict[str, object] = {}
    steps = sum(histogram)
    accepted = sum(drafts * times for drafts, times in enumerate(histogram))
    populate_spec_info(
        meta,
        num_draft_tokens=4,
        completion_tokens=1 + steps + accepted,
        verify_ct=steps,
        num_correct_drafts=accepted,
        num_cap_tokens=None,
        num_block_accept_tokens=None,
        correct_drafts_histogram=histogram,
        cap_lens_histogram=None,
    )
    return meta


def completion(name: str, sequences: int, extension: api.SglExt | None, model: str = MODEL) -> None:
    choices = [api.CompletionResponseChoice(index=i, text=" blue", finish_reason="length") for i in range(sequences)]
    reply = api.CompletionResponse(id="1", created=0, model=model, choices=choices, usage=USAGE, sglext=extension)
    emit(name, "/v1/completions", reply.model_dump_json())


def stream(name: str, extension: api.SglExt | None, model: str = MODEL) -> None:
    head = api.CompletionStreamResponse(id="1", created=0, model=model, choices=[])
    finish = api.CompletionResponseStreamChoice(index=0, text=" blue", finish_reason="length")
    chunks = [head.model_copy(update={"choices": [finish]})]
    if extension:
        chunks.append(head.model_copy(update={"sglext": extension}))
    chunks.append(head.model_copy(update={"usage": USAGE}))
    events = [chunk.model_dump_json() for chunk in chunks] + ["[DONE]"]
    emit(name, "/v1/completions", "".join(f"data: {event}\n\n" for event in events))


def main() -> None:
    first, second = (spec_tokens_details_from_meta_info(meta_info(counts)) for counts in ([2, 1, 1], [1, 0, 0, 2]))
    cached = api.CachedTokensDetails(device=1, host=0)
    completion("speculated", 1, api.SglExt(spec_tokens_details=first))
    completion("speculated-n2", 2, api.SglExt(spec_tokens_details=[first, second]))
    stream("speculated-stream", api.SglExt(spec_tokens_details=first))
    stream("speculated-stream-cached", api.SglExt(spec_tokens_details=first, cached_tokens_details=cached))
    emit("speculated-generate", "/generate", json.dumps({"text": " blue", "meta_info": meta_info([2, 1, 1])}))

    cards = [api.ModelCard(id=MODEL, root=MODEL, max_model_len=2048), api.ModelCard(id="sql", root="adapters/sql", parent=MODEL)]
    emit("models-lora", "/v1/models", api.ModelList(data=[card.model_copy(update={"created": 0}) for card in cards]).model_dump_json())
    completion("lora", 1, None, f"{MODEL}:sql")
    stream("lora-stream", None, f"{MODEL}:sql")

    ranks = [
        LoadSnapshot(dp_rank=0, num_running_reqs=3, num_waiting_reqs=1, token_usage=0.25, total_prefill_steps=5),
        LoadSnapshot(dp_rank=1, num_running_reqs=4, num_waiting_reqs=2, num_unreceived_reqs=6, token_usage=0.75),
    ]
    loads = {"process_start_time": 1.0, "loads": [rank.to_dict({"core"}) for rank in ranks]}
    emit("loads-two-ranks", "/v1/loads?include=core", json.dumps(loads))

    full = api.ErrorResponse(message="The request queue is full.", type="SERVICE_UNAVAILABLE", code=503)
    emit("queue-full", "/v1/completions", full.model_dump_json(), 503)


main()
