"""Ollama and llama.cpp, serving one small model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from process import free_ports, output, running

MODEL = "smol"
SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def ollama(folder: Path, downloads: Path) -> Iterator[tuple[str, Path]]:
    """Gives the server's URL, and the model as Ollama converted it, which llama.cpp can run."""
    files = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer*.json"]
    snapshot_download(SOURCE, local_dir=downloads, allow_patterns=files)
    recipe = folder / "Modelfile"
    # One thread is quicker than several on a busy machine, and always gives the same answer.
    recipe.write_text(f"FROM {downloads}\nPARAMETER num_thread 1\nPARAMETER temperature 0\n")

    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    env = {
        "HOME": str(folder),
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    with running(["ollama", "serve"], url, env):
        output(["ollama", "create", MODEL, "--file", recipe], env)
        shown = output(["ollama", "show", MODEL, "--modelfile"], env)
        [weights] = re.findall(r"(?m)^FROM (.+)$", shown)
        yield url, Path(weights)


@contextmanager
def llama_cpp(weights: Path) -> Iterator[str]:
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} --alias {MODEL} --threads 1 --parallel 1 --temp 0"
    options += " --ctx-size 1024 --embeddings --pooling mean --offline"
    with running(["llama-server", "--model", weights, *options.split()], f"{url}/health"):
        yield url
