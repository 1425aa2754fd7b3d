"""Both vendors' SDKs show the reason for a refusal, and retry it only when that is worthwhile."""

import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import anthropic
import openai

from calls import CAP, CHAT, anthropic_client, openai_client
from gateway import limit, tidegate

Refusal = openai.RateLimitError | anthropic.RateLimitError
REFUSALS = (openai.RateLimitError, anthropic.RateLimitError)

# This is far more than the half second that an SDK waits when it has not been told how long.
EARLY_SECONDS = 2
SLACK_SECONDS = 1
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Attempt:
    status: int
    sent: float


class Client:
    """An SDK that notes each request that it sends, retries included."""

    def __init__(self, sdk: str, url: str) -> None:
        self.sdk, self.url = sdk, url
        self.attempts: list[Attempt] = []
        self._sent = 0.0

    def call(self, retries: int) -> None:
        self.attempts.clear()
        hooks: dict[str, list[Callable[..., None]]]
        hooks = {"request": [self._note_request], "response": [self._note_response]}
        if self.sdk == "openai":
            openai_client(self.url).with_options(
                max_retries=retries, http_client=openai.DefaultHttpxClient(event_hooks=hooks)
            ).chat.completions.create(**CHAT, max_tokens=CAP)
        else:
            anthropic_client(self.url).with_options(
                max_retries=retries, http_client=anthropic.DefaultHttpxClient(event_hooks=hooks)
            ).messages.create(**CHAT, max_tokens=CAP)

    def call_until_refused(self, retries: int, limit_name: str) -> Refusal:
        for _ in range(20):
            try:
                self.call(retries)
            except REFUSALS as refusal:
                reason = refusal.response.json()["error"]["message"]
                if limit_name not in reason or limit_name not in str(refusal):
                    raise AssertionError(f"the limit is not named in: {refusal}") from None
                return refusal
        raise AssertionError("no call was refused")

    def _note_request(self, _request: object) -> None:
        self._sent = time.monotonic()

    def _note_response(self, response: Any) -> None:
        self.attempts.append(Attempt(response.status_code, self._sent))


def checks(build: Path, server: str) -> Iterator[tuple[str, Callable[[], str]]]:
    for sdk in ("openai", "anthropic"):
        yield f"{sdk} retries after a short wait", partial(_short_wait, build, server, sdk)
        yield f"{sdk} gives up on a daily budget", partial(_daily_budget, build, server, sdk)


def _short_wait(build: Path, server: str, sdk: str) -> str:
    with tidegate(build, server, limit("team-tokens", "50 tokens/20s")) as gateway:
        client = Client(sdk, gateway.url)
        refusal = client.call_until_refused(0, "team-tokens")
        wait = int(refusal.response.headers["retry-after-ms"]) / 1000
        due = time.monotonic() + wait
        if wait < EARLY_SECONDS:
            raise AssertionError(f"a wait of {wait} s is too short to time")

        # A call just before the time is refused, which shows that the wait was not too long.
        time.sleep(wait - EARLY_SECONDS)
        client.call(retries=2)
        statuses = [attempt.status for attempt in client.attempts]
        late = client.attempts[-1].sent - due
        if statuses != [429, 200] or abs(late) > SLACK_SECONDS:
            raise AssertionError(f"got {statuses}, the last {late:+.2f} s from the stated time")
        return f"told to wait {wait:.2f} s, and came back {late:+.2f} s from then"


def _daily_budget(build: Path, server: str, sdk: str) -> str:
    # A bucket makes the wait hours long at any time of day, as a window would not near midnight.
    with tidegate(build, server, limit("team-budget", "$0.0005/day")) as gateway:
        client = Client(sdk, gateway.url)
        signal.signal(signal.SIGALRM, _wake)
        signal.alarm(PATIENCE_SECONDS)
        try:
            refusal = client.call_until_refused(2, "team-budget")
        finally:
            signal.alarm(0)
        took = time.monotonic() - client.attempts[0].sent
        if len(client.attempts) != 1 or took > SLACK_SECONDS:
            raise AssertionError(f"it made {len(client.attempts)} attempts in {took:.1f} s")
        return str(refusal)


def _wake(*_: object) -> NoReturn:
    raise AssertionError(f"the SDK had not given up after {PATIENCE_SECONDS} s")
