"""A real Label Studio on 127.0.0.1, which reports to nobody, and a client of its API."""

import json
import os
import secrets
import socket
import subprocess
import time
import urllib.error
import urllib.request

import pytest

_PATIENCE = 900  # seconds; its first start builds the database, which takes a minute of CPU
_SILENT = {
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "COLLECT_ANALYTICS": "false",
}


class Client:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __call__(self, path, body=None):
        """The answer to a GET, or to a POST of `body`, which is JSON's bytes or its value."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {"Authorization": f"Token {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/{path}", data, headers)
        try:
            with self._opener.open(request, timeout=_PATIENCE) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            pytest.fail(f"Label Studio refused {path}: {error.read().decode()[:2000]}")


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    if not (program := os.environ.get("AMBIGP_LABEL_STUDIO")):
        pytest.skip("needs the path of the program label-studio in AMBIGP_LABEL_STUDIO")
    folder, token = tmp_path_factory.mktemp("label-studio"), secrets.token_hex(20)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)),
        *("--username", "owner@example.com", "--password", secrets.token_hex(8)),
        *("--user-token", token, "--enable-legacy-api-token"),
    ]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    settings = inherited | _SILENT | {"LABEL_STUDIO_BASE_DATA_DIR": str(folder)}
    log = folder / "server.log"
    with (
        log.open("wb") as stream,
        subprocess.Popen(command, env=settings, cwd=folder, stdout=stream, stderr=stream) as server,
    ):
        try:
            _wait_for(server, port, log)
            yield Client(f"http://127.0.0.1:{port}", token)
        finally:
            server.kill()


def _wait_for(server, port, log):
    deadline = time.monotonic() + _PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as attempt:
            # Now and then the system connects a socket to itself, on a port where nobody listens.
            if attempt.connect_ex(("127.0.0.1", port)) == 0 and attempt.getsockname()[1] != port:
                return
        time.sleep(1)
    pytest.fail(f"Label Studio did not start:\n{log.read_text()[-4000:]}")
