"""SeaweedFS on loopback, and a proxy in front of it that has faults to order."""

import http.client
import json
import re
import socket
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from harness import eventually, tool

# The first may do all, and the second may only read.
WRITER = {"AWS_ACCESS_KEY_ID": "writer", "AWS_SECRET_ACCESS_KEY": "a-secret-for-the-tests"}
READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "another-secret"}
PARTS = ("master", "volume", "filer", "s3")
PLAIN, VERSIONED = "plain", "versioned"


def identity(keys, actions):
    name, secret = keys.values()
    credentials = [{"accessKey": name, "secretKey": secret}]
    return {"name": name, "credentials": credentials, "actions": actions}


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Store:
    """The tests' own requests are anonymous. Those of traind are signed, and that is checked."""

    def __init__(self, folder):
        everything = ["Admin", "Read", "Write", "List", "Tagging"]
        identities = [identity(WRITER, everything), identity(READER, ["Read", "List"])]
        identities.append({"name": "anonymous", "actions": everything})
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        names = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        flags = self.ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
        }
        log = folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [tool("weed", "seaweedfs"), "server", *(f"-{k}={v}" for k, v in flags.items())],
                cwd=folder,
                # A new server makes only one volume at once, and others after 15 s.
                env={"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
                stdout=output,
                stderr=output,
            )
        try:
            eventually(self.make_buckets, log.read_text)
        except BaseException:
            self.close()
            raise

    def close(self):
        self.process.kill()
        self.process.wait()
        # No flag moves these.
        for part in PARTS:
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def make_buckets(self):
        assert self.process.poll() is None
        versioning = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
        try:
            for bucket in (PLAIN, VERSIONED):
                self.request("PUT", f"/{bucket}")
            return all(
                self.request("PUT", path, body)[0] == 200
                for path, body in [(f"/{VERSIONED}?versioning", versioning), (f"/{PLAIN}/up", "1")]
            )
        except OSError:
            return False

    def request(self, method, path, body=None, headers=None):
        """The reply's status, headers and body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()

    def call(self, method, url, body=None, query="", headers=None):
        path = quote(url.removeprefix("s3:/")) + query
        status, headers, data = self.request(method, path, body, headers)
        assert status < 300, (method, url, status, data)
        return headers, data

    def put(self, url, data, **headers):
        """Returns the version's id, if the bucket has versions."""
        data = data.encode() if isinstance(data, str) else data
        return self.call("PUT", url, data, headers=headers)[0].get("X-Amz-Version-Id")

    def put_folder(self, url, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())

    def get(self, url):
        return self.call("GET", url)[1]

    def delete(self, url, version=None):
        self.call("DELETE", url, query=f"?versionId={version}" if version else "")

    def names(self, url, listing="list-type=2"):
        """Those of the objects below a prefix."""
        bucket, prefix = (url + "/").removeprefix("s3://").split("/", 1)
        _, text = self.call("GET", f"s3://{bucket}", query=f"?{listing}&prefix={quote(prefix)}")
        keys = (key.text for key in ElementTree.fromstring(text).iterfind(".//{*}Key"))
        return sorted(key.removeprefix(prefix) for key in keys if not key.endswith("/"))

    def checkpoints(self, url):
        """The names of the whole ones."""
        names = self.names(f"{url}/checkpoints")
        return [name.split("/")[0] for name in names if name.endswith("/manifest.json")]


@dataclass
class Request:
    # Such as "GET /bucket/key?query".
    line: str
    headers: dict
    fault: object


class Proxy:
    """`choose` gives the fault of each request from its line. A fault is one of:

    "cut"      The connection ends in the middle of the request, or of a reply that has a body.
    "lose"     The store acts on the request, and the connection ends without a reply.
    "flip"     One bit changes in the body of the request, or else in that of the reply.
    a number   The proxy answers with this status, or with a pair of a status and headers.
    an Event   The request waits for it.
    a function It gets the headers and the body of the reply, and returns new ones.
    """

    def __init__(self, store):
        self.store, self.requests, self.orders = store, [], []
        self.choose = self.next_order
        self.lock = threading.Lock()
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.proxy = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def fail(self, pattern, *faults):
        """Orders the faults for the next requests that match."""
        self.orders += [(pattern, fault) for fault in faults]

    def fail_always(self, pattern, fault):
        self.choose = lambda line: fault if re.search(pattern, line) else None

    def mend(self):
        self.choose = self.next_order

    def next_order(self, line):
        for index, (pattern, _) in enumerate(self.orders):
            if re.search(pattern, line):
                return self.orders.pop(index)[1]
        return None

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.line)]


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that was killed breaks its connections."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        proxy = self.server.proxy
        line = f"{self.command} {unquote(self.path)}"
        with proxy.lock:
            fault = proxy.choose(line)
            proxy.requests.append(
                Request(line, {k.lower(): v for k, v in self.headers.items()}, fault)
            )
        size = int(self.headers.get("Content-Length", 0))
        self.close_connection = fault in ("cut", "lose")
        body = self.rfile.read(size // 2 if fault == "cut" else size)
        if len(body) < size:
            return
        if isinstance(fault, threading.Event):
            fault.wait()
        if isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            self.answer(status, headers | {"Content-Length": "0"}, b"")
            return
        sent = flipped(body) if fault == "flip" and body else body
        status, headers, data = proxy.store.request(
            self.command, self.path, sent, dict(self.headers)
        )
        if fault == "lose" or (fault == "cut" and not data):
            return
        if callable(fault):
            headers, data = fault(headers, data)
        if headers.pop("Transfer-Encoding", None) or data:
            headers["Content-Length"] = str(len(data))
        if fault == "flip" and not body:
            data = flipped(data)
        self.answer(status, headers, data[: len(data) // 2] if fault == "cut" else data)

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
