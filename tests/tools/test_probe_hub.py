import http.server
import socket
import threading

import pytest
from probe_hub import hub_answers


@pytest.fixture(autouse=True)
def online_without_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def hub(status, monkeypatch):
    """Serves a hub on loopback that answers every request with `status`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "answers"), [(200, True), (401, True), (404, True), (429, False), (503, False)]
)
def test_a_missing_model_is_an_answer_and_an_outage_is_not(hub, answers):
    assert hub_answers() == answers


@pytest.mark.parametrize("status", [200])
def test_offline_mode_counts_as_out_of_reach(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert not hub_answers()


def test_a_refused_connection_is_out_of_reach(monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert not hub_answers()
