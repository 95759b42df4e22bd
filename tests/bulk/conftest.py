import json

import pytest

import infermux
from infermux.testing.replies import last_text


class Job:
    """Runs on the test's server, with an output in its folder."""

    def __init__(self, server, folder):
        self.server, self.folder, self.output = server, folder, folder / "out.jsonl"
        self.engine_options = {"base_url": server.url, "model": "m", "max_retries": 0}

    def __call__(self, rows, engine=None, **options):
        self.server.requests.clear()
        with infermux.InferClient(**self.engine_options | (engine or {})) as client:
            return infermux.run(client, rows, **{"output": self.output, **options})

    @property
    def bodies(self):
        return [request.json() for request in self.server.requests if request.method == "POST"]

    @property
    def sent(self):
        return sorted(last_text(request) for request in self.server.requests if request.method == "POST")

    @property
    def lines(self):
        return [json.loads(line) for line in self.output.read_bytes().splitlines()]

    def file(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


@pytest.fixture
def job(server, tmp_path):
    return Job(server, tmp_path)
