"""A download server on the loopback interface, which replaces every dataset's real sources."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import platformdirs
import pooch
import pytest

from recbench_builtin.datasets.benchmarks import AmazonBeauty, LastFMSequences
from recbench_builtin.datasets.movielens import MovieLens1M, MovieLens100K


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        status, content = self.server.responses.get(self.path, (404, b""))
        if status:  # None drops the connection
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The server, with an empty cache and `tmp_path` as RECBENCH_DATA. `publish` serves a dataset."""
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        base_url, retrieve = f"http://127.0.0.1:{server.server_port}", pooch.retrieve

        def retrieve_from_loopback(url, *args, **kwargs):
            assert url.startswith(f"{base_url}/")
            return retrieve(url, *args, **kwargs)

        def publish(dataset, content):
            monkeypatch.setattr(dataset, "sha256", hashlib.sha256(content).hexdigest())
            for url in getattr(dataset, "urls", None) or [dataset.url]:
                server.responses[url.removeprefix(base_url)] = (200, content)

        server.responses, server.requested_paths, server.publish = {}, [], publish
        for dataset in (MovieLens100K, MovieLens1M):
            urls = [f"{base_url}/{index}/{dataset.name}.zip" for index in range(len(dataset.urls))]
            monkeypatch.setattr(dataset, "urls", urls)
        for dataset in (LastFMSequences, AmazonBeauty):
            monkeypatch.setattr(dataset, "url", f"{base_url}/{dataset.file_names[0]}")
        monkeypatch.setattr(pooch, "retrieve", retrieve_from_loopback)
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("RECBENCH_DATA", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
