"""Runs every check against the real servers. `tests/models` starts this."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import refusals
import servers
import totals
from gateway import tidegate


def run(server: str, checks: Iterable[tuple[str, Callable[[], str]]]) -> list[bool]:
    results = []
    for name, check in checks:
        # The later checks are still worth running, whatever went wrong in this one.
        try:
            passed, detail = True, check()
        except Exception as error:  # noqa: BLE001
            passed, detail = False, repr(error)
        print(f"{'ok' if passed else 'FAILED':6} {server:9} {name:38} {detail}", flush=True)
        results.append(passed)
    return results


def main(build: Path, downloads: Path) -> int:
    results = []
    with (
        TemporaryDirectory() as folder,
        servers.ollama(Path(folder), downloads) as (ollama, weights),
        servers.llama_cpp(weights) as llama_cpp,
    ):
        for name, url in [("llama.cpp", llama_cpp), ("Ollama", ollama)]:
            with tidegate(build, url, totals.LIMITS) as gateway:
                results += run(name, totals.checks(gateway, url, is_ollama=url == ollama))
        results += run("llama.cpp", refusals.checks(build, llama_cpp))
    print(f"\n{sum(results)} of {len(results)} checks passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).resolve() for argument in sys.argv[1:])))
