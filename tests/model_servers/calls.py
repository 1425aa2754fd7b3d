"""One call to each API through its official SDK, and the usage that the SDK saw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anthropic
import ollama
import openai

from gateway import API_KEY
from servers import MODEL

QUESTION = "What is the capital of France?"
# The answer is far shorter than this, so a reservation that was never settled cannot pass.
CAP = 400
CHAT: dict[str, Any] = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}]}


@dataclass(frozen=True)
class Usage:
    input: int
    output: int
    cached: int = 0
    """The part of the input that came from the server's cache."""


Call = Callable[[str], Usage | None]


def openai_client(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=API_KEY, max_retries=0, timeout=120)


def anthropic_client(url: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key=API_KEY, max_retries=0, timeout=120)


def chat(url: str, stream: bool, ask: bool = True) -> Usage | None:
    create = openai_client(url).chat.completions.create
    options = {**CHAT, "max_tokens": CAP, "temperature": 0}
    return _completion(create, options, stream, ask)


def completions(url: str, stream: bool, ask: bool = True) -> Usage | None:
    create = openai_client(url).completions.create
    options = {"model": MODEL, "prompt": QUESTION, "stop": ".", "max_tokens": CAP, "temperature": 0}
    return _completion(create, options, stream, ask)


def _completion(
    create: Callable[..., Any], options: dict[str, Any], stream: bool, ask: bool
) -> Usage | None:
    if stream and ask:
        options["stream_options"] = {"include_usage": True}
    parts = list(create(**options, stream=True)) if stream else [create(**options)]
    # Much client code reads `choices[0]` of every event, and would crash on one without choices.
    if not ask and not all(part.choices for part in parts):
        raise AssertionError("a client that did not ask for usage got an event with no choices")
    usage = next((part.usage for part in reversed(parts) if part.usage), None)
    # Asked for usage, Ollama puts zeros in a completion's other events, where OpenAI puts null.
    if usage is None or usage.total_tokens == 0:
        return None
    details = usage.prompt_tokens_details
    cached = details.cached_tokens if details else 0
    return Usage(usage.prompt_tokens, usage.completion_tokens, cached)


def responses(url: str, stream: bool) -> Usage:
    create: Callable[..., Any] = openai_client(url).responses.create
    reply = create(model=MODEL, input=QUESTION, max_output_tokens=CAP, temperature=0, stream=stream)
    usage = (list(reply)[-1].response if stream else reply).usage
    return Usage(usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens)


def embeddings(url: str) -> Usage:
    reply = openai_client(url).embeddings.create(model=MODEL, input=[QUESTION, "Paris, of course."])
    return Usage(reply.usage.prompt_tokens, 0)


def messages(url: str, stream: bool) -> Usage:
    client = anthropic_client(url)
    options = {**CHAT, "max_tokens": CAP, "extra_body": {"temperature": 0}}
    if stream:
        with client.messages.stream(**options) as events:
            usage = events.get_final_message().usage
    else:
        usage = client.messages.create(**options).usage
    # Unlike OpenAI's, this API leaves cached tokens out of its input.
    cached = usage.cache_read_input_tokens or 0
    return Usage(usage.input_tokens + cached, usage.output_tokens, cached)


def ollama_chat(url: str, stream: bool) -> Usage:
    return _ollama(_ollama_client(url).chat, CHAT, stream)


def ollama_generate(url: str, stream: bool) -> Usage:
    return _ollama(_ollama_client(url).generate, {"model": MODEL, "prompt": QUESTION}, stream)


def ollama_embed(url: str) -> Usage:
    reply = _ollama_client(url).embed(model=MODEL, input=QUESTION)
    return Usage(reply.prompt_eval_count or 0, 0)


def _ollama_client(url: str) -> ollama.Client:
    return ollama.Client(url, headers={"authorization": f"Bearer {API_KEY}"}, timeout=120)


def _ollama(create: Callable[..., Any], request: dict[str, Any], stream: bool) -> Usage:
    reply = create(**request, options={"num_predict": CAP}, stream=stream)
    last = list(reply)[-1] if stream else reply
    return Usage(last.prompt_eval_count, last.eval_count)
