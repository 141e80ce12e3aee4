"""Record what vLLM's reasoning and tool parsers make of an answer, and of its rest after each cut.

    ~/.cache/flotilla/engines/vllm-0.36/bin/python record_parsers.py >parsers.jsonl

The parsers and the code that drives them for a chat stream are vLLM's own. No model runs: each answer below is
fed to them token by token, with the tokens before the cut as the end of the prompt. gpt-oss has its real vocabulary,
and the other formats have one of words. Every registered reasoning parser is tried on each of those formats, and
recorded if it reads the uncut answer rightly.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import ChatStreamProcessor
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager

THOUGHT, TEXT = "They ask for [the] weather.", "It is <b>warm</b>,\n\nand dry."
TURN = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {}}\n</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object", "properties": {}}}}]


class Format(NamedTuple):
    name: str
    prompt: str
    answer: str
    tool_parser: str | None = None


FORMATS = [
    Format("think", TURN, f"<think>\n{THOUGHT}\n</think>\n\n{TEXT}<|im_end|>"),
    Format("think in the prompt", f"{TURN}<think>\n", f"{THOUGHT}\n</think>\n\n{TEXT}<|im_end|>"),
    Format("think and call", TURN, f"<think>\n{THOUGHT}\n</think>\n\n{CALL}<|im_end|>", "hermes"),
    Format("think, text and call", TURN, f"<think>\n{THOUGHT}\n</think>\n\n{TEXT}\n{CALL}<|im_end|>", "hermes"),
    Format("think and answer", TURN, f"<think>\n{THOUGHT}\n</think>\n<response>\n{TEXT}\n</response><|im_end|>"),
    Format("brackets", TURN, f"[THINK]{THOUGHT}[/THINK]{TEXT}<|im_end|>"),
    Format("seed", TURN, f"<seed:think>{THOUGHT}</seed:think>{TEXT}<|im_end|>"),
    Format("channel", "<|turn>user\nHi<turn|>\n<|turn>model\n", f"<|channel>thought\n{THOUGHT}<channel|>{TEXT}<|im_end|>"),
    Format("phrases", TURN, f"Here is my thought process:{THOUGHT}Here is my response:{TEXT}<|im_end|>"),
]
ASKED = "<|start|>user<|message|>Hi<|end|><|start|>assistant"
ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"
FINAL = f"<|channel|>final<|message|>{TEXT}<|return|>"
HARMONY = [
    Format("harmony", ASKED, ANALYSIS + FINAL, "openai"),
    Format("harmony without analysis", ASKED, FINAL, "openai"),
    Format("harmony call", ASKED, ANALYSIS + "<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{}<|call|>", "openai"),
]
MARKER = r"</?(?:think|tool_call|tool_response|response|seed:\w+)>|<\|\w+\|?>|<\w+\|>|\[/?THINK\]"

# A delta is its reasoning, its content and the name and arguments of its calls, or None if the parser raised an error.
Delta = tuple[str, str, str] | None


class HarmonyTokenizer:
    """As much of a tokenizer as the harmony parser uses."""

    def encode(self, text: str, **_: object) -> list[int]:
        return list(get_encoding().encode(text, allowed_special="all"))

    def decode(self, ids: list[int]) -> str:
        return str(get_encoding().decode(ids))

    def get_vocab(self) -> dict[str, int]:
        return {token: self.encode(token)[0] for token in get_encoding().special_tokens_set if "reserved" not in token}

    vocab = property(get_vocab)


def word_tokenizer() -> PreTrainedTokenizerFast:
    texts = "".join(f.prompt + f.answer for f in FORMATS) + "<tool_response></tool_response>"
    pattern = rf"{MARKER}| ?\w+|\n+|."
    words = sorted({*re.findall(pattern, texts), "?"})
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    core.decoder = tokenizers.decoders.Fuse()
    core.add_tokens(re.findall(MARKER, texts))
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>")


def parse(name: str, form: Format, tokenizer: PreTrainedTokenizerFast, prompt: list[int], ids: list[int]) -> Iterator[Delta]:
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Hi"}], stream=True, tools=TOOLS if form.tool_parser else None)
    kind = ParserManager.get_parser(form.tool_parser, name, enable_auto_tools=True, is_harmony=form in HARMONY)
    parser = kind(tokenizer, request.tools, chat_template_kwargs={"enable_thinking": True, "thinking": True})
    processor = ChatStreamProcessor(request, parser, enable_auto_tools=True, parser_cls=kind)
    for at, token in enumerate(ids, 1):
        last = at == len(ids)
        try:
            delta = processor.step("" if last else tokenizer.decode([token]), [token], "stop" if last else None, prompt)[0]
        except Exception:  # noqa: BLE001 - vLLM ends the stream on any
            yield None
            return
        calls = [call.function for call in delta.tool_calls or []] if delta else []
        yield (delta and delta.reasoning or "", delta and delta.content or "", "".join((f.name or "") + (f.arguments or "") for f in calls))


def record(name: str, form: Format, tokenizer: PreTrainedTokenizerFast) -> str | None:
    prompt, ids = (tokenizer.encode(text, add_special_tokens=False) for text in (form.prompt, form.answer))
    try:
        uncut = list(parse(name, form, tokenizer, prompt, ids))
    except Exception:  # noqa: BLE001 - it needs tokens or settings of its own model
        return None
    thought, text = ("".join(delta[field] for delta in uncut if delta).strip() for field in (0, 1))
    if None in uncut or any(got != want * (want in form.answer) for got, want in ((thought, THOUGHT), (text, TEXT))):
        return None
    return json.dumps({
        "format": form.name, "prompt": prompt, "ids": ids, "vocabulary": {token: tokenizer.decode([token]) for token in sorted({*prompt, *ids})},
        "cuts": [list(parse(name, form, tokenizer, prompt + ids[:cut], ids[cut:])) for cut in range(len(ids))],
    }, separators=(",", ":"))


if __name__ == "__main__":
    out, sys.stdout = sys.stdout, sys.stderr
    words = word_tokenizer()
    trials = [("openai_gptoss", form, HarmonyTokenizer()) for form in HARMONY]
    trials += [(name, form, words) for form in FORMATS for name in sorted(ReasoningParserManager.list_registered())]
    alike: dict[str, list[str]] = defaultdict(list)
    for name, form, tokenizer in trials:
        if recording := record(name, form, tokenizer):
            alike[recording].append(name)
    for recording, names in alike.items():
        print(f'{{"parsers":{json.dumps(names)},{recording[1:]}', file=out)
