"""Tidegate in front of a model server, and what it says that it has counted."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from process import free_ports, get, output, running
from servers import MODEL

API_KEY = "the-key-of-the-only-tenant"

# These are dollars for a million tokens, and so millionths of a dollar for one token.
INPUT_PRICE, CACHED_PRICE, OUTPUT_PRICE = 2.5, 0.25, 10.0

SETTINGS = f"""
identity.api_key_header = ["authorization", "x-api-key"]
admin.token = "the-token-of-the-admin-port"
tenants.acme.api_keys = ["{API_KEY}"]
prices.{MODEL} = {{ input = {INPUT_PRICE}, cached_input = {CACHED_PRICE}, output = {OUTPUT_PRICE} }}
"""


def limit(name: str, rate: str, algorithm: str = "token-bucket") -> str:
    return f"""
[limits.{name}]
key = "tenant"
match = {{ method = "POST", path = "/" }}
algorithm = "{algorithm}"
rate = "{rate}"
"""


@dataclass(frozen=True)
class Gateway:
    url: str
    admin: str
    build: Path
    config: Path

    def counted(self) -> dict[str, int]:
        """The model's tokens in the metrics, by direction."""
        totals = {"input": 0, "output": 0}
        series = r"(?m)^tidegate_llm_tokens_total\{(.*)\} (\d+)$"
        for text, value in re.findall(series, get(f"{self.admin}/metrics")):
            labels = dict(re.findall(r'(\w+)="(.*?)"', text))
            if labels["model"] == MODEL:
                totals[labels["direction"]] += int(value)
        return totals

    def charged(self) -> dict[str, int]:
        """What the tenant has used of each limit."""
        shown = output([self.build, "inspect", "--tenant", "acme", "--json", "-c", self.config])
        usages = {each["limit"]: each["usage"] for each in json.loads(shown)["limits"]}
        return {name: usage["capacity"] - usage["remaining"] for name, usage in usages.items()}


@contextmanager
def tidegate(build: Path, upstream: str, limits: str) -> Iterator[Gateway]:
    listen, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
    with TemporaryDirectory() as folder:
        config = Path(folder, "tidegate.toml")
        addresses = f'listen = "{listen}"\nupstream = "{upstream}"\nadmin.listen = "{admin}"'
        config.write_text(addresses + SETTINGS + limits)
        command: list[str | Path] = [build, "run", "-c", config]
        with running(command, f"http://{admin}/readyz", {"XDG_STATE_HOME": folder}):
            yield Gateway(f"http://{listen}", f"http://{admin}", build, config)
