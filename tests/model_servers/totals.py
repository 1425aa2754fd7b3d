"""Tidegate counts and charges just what the server says that each call used."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import calls
from calls import Call
from gateway import CACHED_PRICE, INPUT_PRICE, OUTPUT_PRICE, Gateway, limit

# A window does not refill as a bucket does, so what was charged can be read exactly.
LIMITS = "".join(
    limit(name, f"{amount}/month", "fixed-window")
    for name, amount in [
        ("tokens", "1000000 tokens"),
        ("input-tokens", "1000000 input tokens"),
        ("output-tokens", "1000000 output tokens"),
        ("microdollars", "$50"),
    ]
)
SETTLE_SECONDS = 3


def checks(
    gateway: Gateway, server: str, is_ollama: bool
) -> Iterator[tuple[str, Callable[[], str]]]:
    compare = partial(_compare, gateway, server)
    apis: list[Callable[..., calls.Usage | None]]
    apis = [calls.chat, calls.completions, calls.responses, calls.messages]
    if is_ollama:
        apis += [calls.ollama_chat, calls.ollama_generate]
    for api in apis:
        yield api.__name__, partial(compare, partial(api, stream=False))
        yield f"{api.__name__}, streamed", partial(compare, partial(api, stream=True))
    for api in (calls.chat, calls.completions):
        asked, unasked = (partial(api, stream=True, ask=ask) for ask in (True, False))
        yield f"{api.__name__}, streamed without usage", partial(compare, asked, unasked)
    yield "embeddings", partial(compare, calls.embeddings)
    if is_ollama:
        yield "ollama_embed", partial(compare, calls.ollama_embed)


def _compare(gateway: Gateway, server: str, asked: Call, unasked: Call | None = None) -> str:
    """The truth comes from `asked`, sent straight to the server. Tidegate gets `unasked` if any."""
    call = unasked or asked
    # This fills the server's cache, so that the calls after it all find the same there.
    asked(server)
    truth, seen_directly = asked(server), call(server)
    if truth is None or truth.input == 0:
        raise AssertionError(f"the server itself stated {truth}")

    fresh = truth.input - truth.cached
    price = math.ceil(
        fresh * INPUT_PRICE + truth.cached * CACHED_PRICE + truth.output * OUTPUT_PRICE
    )
    expected = Counter(
        {
            "input": truth.input,
            "output": truth.output,
            "tokens": truth.input + truth.output,
            "input-tokens": truth.input,
            "output-tokens": truth.output,
            "microdollars": price,
        }
    )
    before = _totals(gateway)
    seen = call(gateway.url)

    # A request is settled once its response has ended, which the client may see first.
    deadline = time.monotonic() + SETTLE_SECONDS
    while (after := _totals(gateway)) != before + expected:
        if time.monotonic() > deadline:
            after.subtract(before)
            raise AssertionError(f"expected {dict(expected)}, but Tidegate has {dict(after)}")
        time.sleep(0.05)
    if seen != seen_directly:
        raise AssertionError(f"the client saw {seen}, but {seen_directly} without Tidegate")
    return f"{truth.input} in ({truth.cached} cached), {truth.output} out, ${price / 1e6:.6f}"


def _totals(gateway: Gateway) -> Counter[str]:
    return Counter(gateway.counted() | gateway.charged())
