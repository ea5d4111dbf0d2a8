"""Downloads, by the real client from a small hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from checkpoint_support import shard, write_folder, write_gguf

COMMIT = "c" * 40
CLIENT = """
import json, sys
from tensorc.llm import checkpoints
for source in sys.stdin:
    try:
        checkpoint = checkpoints.read(checkpoints.locate(source.strip()))
        print(json.dumps(sorted(file.name for file in checkpoint.files)), flush=True)
    except checkpoints.CheckpointError as problem:
        print(json.dumps(str(problem)), flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        owner, name, verb, _, *rest = path.removeprefix("/api/models")[1:].split("/")
        folder = self.server.root / owner / name
        self.server.requests.append((self.command, verb, "/".join(rest)))
        if self.server.is_down:
            self.answer(418)
        elif not folder.exists():
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif verb == "revision":
            self.answer(200, body=json.dumps({"id": f"{owner}/{name}", "sha": COMMIT}).encode())
        elif verb == "tree":
            listing = [
                {"type": "file", "path": str(x.relative_to(folder)), "size": x.stat().st_size}
                | {"oid": hashlib.sha1(x.read_bytes()).hexdigest()}
                for x in folder.rglob("*")
                if x.is_file()
            ]
            self.answer(200, body=json.dumps(listing).encode())
        elif name == "gated":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        else:
            body = folder.joinpath(*rest).read_bytes()
            self.answer(
                200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}, body
            )

    do_HEAD = do_GET

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def running_hub(tmp_path_factory):
    """The client has its own process, since the library reads its settings on import."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.home = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("home")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
    }
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(server.home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        server,
        subprocess.Popen([sys.executable, "-c", CLIENT], env=environment, **pipes) as client,
    ):

        def load(source):
            server.requests = []
            print(source, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        server.load = load
        yield server
        server.shutdown()


@pytest.fixture
def hub(running_hub):
    running_hub.is_down = False
    return running_hub


def downloads(hub):
    return sorted(
        file for command, verb, file in hub.requests if (command, verb) == ("GET", "resolve")
    )


def test_only_what_is_needed_comes_and_only_once(hub):
    folder = shard(write_folder(hub.root / "me/sharded"))
    needed = sorted(file.name for file in folder.iterdir())
    write_folder(folder / "original")
    for name in ("pytorch_model.bin", "consolidated.safetensors", "model.gguf", "README.md"):
        (folder / name).write_bytes(b"unwanted")
    assert hub.load("me/sharded") == downloads(hub) == needed
    assert hub.load("me/sharded") == needed
    assert hub.requests == []

    [lost] = hub.home.glob("hub/*sharded/snapshots/*/model-00002*")
    lost.resolve().unlink()
    lost.unlink()
    assert hub.load("me/sharded") == needed
    assert downloads(hub) == [lost.name]
    assert hub.load("me/sharded/original") == ["config.json", "model.safetensors"]


def test_gguf_files_in_a_repository(hub):
    folder = hub.root / "me/quants"
    write_gguf(folder / "m [q8].gguf")
    write_gguf(folder / "big/m.gguf", split_max_tensors=2)
    parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    assert f"There are: big/{parts[0]}, m [q8].gguf" in hub.load("me/quants")
    assert "has no file 'm.gguf'. Its models are:" in hub.load("me/quants/m.gguf")
    assert hub.load("me/quants/m [q8].gguf") == downloads(hub) == ["m [q8].gguf"]
    assert hub.load(f"me/quants/big/{parts[1]}") == hub.load("me/quants/big") == parts
    write_gguf(hub.root / "me/single/only.gguf")
    assert hub.load("me/single") == ["only.gguf"]


def test_what_cannot_be_downloaded(hub):
    write_folder(hub.root / "me/gated")
    folder = write_folder(hub.root / "me/pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "me/gated is gated" in hub.load("me/gated")
    assert "no file or folder, and no model on the Hugging Face hub" in hub.load("me/nothing")
    assert "only as a pickle" in hub.load("me/pickled")
    assert downloads(hub) == []
    hub.is_down = True
    assert "cannot be downloaded from the Hugging Face hub" in hub.load("me/pickled")


def test_a_model_that_another_library_cached_loads_with_the_hub_down(hub):
    cached = hub.home / "hub/models--me--older"
    write_folder(cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)
    hub.is_down = True
    assert hub.load("me/older") == ["config.json", "model.safetensors"]
