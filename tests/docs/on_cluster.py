"""The Ray plugin's page, on a real cluster. test_examples.py runs this in a network namespace with only loopback."""

import socket
import tempfile

import pyarrow.csv
import pyarrow.parquet
import pytest
import ray

from infermux.testing import FakeServer
from tests.docs import pages, runner
from tests.docs.network import OpenAI

PAGE = "plugins/ray/README.md"


@pytest.mark.live
@pytest.mark.timeout(400)
@pytest.mark.filterwarnings("default")
def test_the_page(tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this process can reach a network"
    (tmp_path / "reviews").mkdir()
    pyarrow.parquet.write_table(
        pyarrow.csv.read_csv(pages.ROOT / "examples/reviews.csv"), tmp_path / "reviews/0.parquet"
    )
    # pytest's own folders have paths too long for Ray's sockets.
    with FakeServer(OpenAI("m")) as server, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key-for-tests")
        monkeypatch.setenv("SHARED", str(tmp_path))
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**28, _temp_dir=folder)
        try:
            runner.run_blocks(PAGE, pages.read(PAGE), tmp_path)
        finally:
            ray.shutdown()
    assert pyarrow.parquet.read_table(tmp_path / "labels")["text"].to_pylist() == ["positive"] * 8
