"""A hub for models on loopback, with its storage on a port of its own, and with faults to order.

test_push.py shows that huggingface_hub can upload to it and download from it.
"""

import base64
import hashlib
import json
import re
import secrets
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_a_token_for_the_stand_in"
PART_BYTES = 32 << 10


class Refusal(Exception):
    def __init__(self, status, message, **headers):
        self.reply = (status, {"error": message}, {"X-Error-Message": message, **headers})


def require(condition, message, status=400, **headers):
    if not condition:
        raise Refusal(status, message, **headers)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_lfs(path):
    return path.endswith((".safetensors", ".gguf", ".bin", ".model"))


def id_of(path, data):
    return sha256(data) if is_lfs(path) else git_id(data)


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b""})
    # Each is its id and its title.
    commits: list = field(default_factory=lambda: [(secrets.token_hex(20), "initial commit")])

    @property
    def head(self):
        return self.commits[-1][0]


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    to_storage: bool
    body: bytes = b""
    # Is true once the hub has acted on it.
    served: bool = False

    @property
    def json(self):
        return json.loads(self.body)


class Hub:
    """`fail` orders a fault for the next request that matches a pattern. A fault is one of:

    "cut"       The connection ends in the middle of the request.
    "lose"      The hub acts on the request, and the connection ends without a reply.
    a tuple     The hub gives this status, body and headers instead.
    a function  It is called first, and the request is served.
    """

    def __init__(self):
        self.repositories, self.objects, self.parts = {}, {}, {}
        self.requests, self.faults = [], []
        self.part_bytes = PART_BYTES
        self.lock = threading.RLock()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def fail(self, pattern, *faults):
        self.faults += [(pattern, fault) for fault in faults]

    def take_fault(self, request):
        with self.lock:
            self.requests.append(request)
            for index, (pattern, _) in enumerate(self.faults):
                if re.search(pattern, f"{request.method} {request.path}"):
                    return self.faults.pop(index)[1]
        return None

    def served(self, pattern):
        return [r for r in self.requests if r.served and re.search(pattern, f"{r.method} {r.path}")]

    def serve(self, request):
        repo = r"([^/]+/[^/]+)"
        routes = {
            r"PUT /signed/(\w+)/(\w+)": self.put,
            r"(?:GET|HEAD) /signed/(\w+)": lambda _, oid: (200, self.objects[oid], {}),
        }
        if not request.to_storage:
            routes = {
                r"POST /api/complete_multipart/(\w+)": self.complete,
                r"POST /api/repos/create": self.create,
                r"POST /api/validate-yaml": lambda _: (200, {}, {}),
                rf"GET /api/models/{repo}(?:/revision/\w+)?": self.describe,
                rf"GET /api/models/{repo}/tree/\w+": self.tree,
                rf"POST /api/models/{repo}/preupload/main": self.preupload,
                rf"POST /api/models/{repo}/commit/main": self.commit,
                rf"POST /{repo}\.git/info/lfs/objects/batch": self.batch,
                rf"POST /{repo}\.git/info/lfs/objects/verify": self.verify,
                rf"(?:GET|HEAD) /{repo}/(?:resolve|raw)/\w+/(.+)": self.resolve,
            }
        try:
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                    with self.lock:
                        reply = route(request, *match.groups())
                    request.served = True
                    return reply
            raise Refusal(404, "no such call")
        except Refusal as refusal:
            return refusal.reply

    def check_token(self, request):
        given = request.headers.get("authorization")
        # A real server might repeat what it was given too.
        require(given == f"Bearer {TOKEN}", f"Invalid credentials: {given}", 401)

    def open(self, request, name):
        self.check_token(request)
        code = {"X-Error-Code": "RepoNotFound"}
        require(name in self.repositories, "Repository not found", 404, **code)
        return self.repositories[name]

    def create(self, request):
        self.check_token(request)
        name = "{organization}/{name}".format(**request.json)
        reply = {"url": f"{self.url}/{name}"}
        if name in self.repositories:
            return 409, reply | {"error": "You already created this model repo"}, {}
        self.repositories[name] = Repository(private=request.json.get("visibility") == "private")
        return 200, reply, {}

    def describe(self, request, name):
        repo = self.open(request, name)
        siblings = [{"rfilename": path} for path in repo.files]
        return (
            200,
            {"id": name, "sha": repo.head, "private": repo.private, "siblings": siblings},
            {},
        )

    def tree(self, request, name):
        files = self.open(request, name).files.items()
        entries = [{"type": "file", "path": p, "size": len(d), "oid": git_id(d)} for p, d in files]
        return 200, entries, {}

    def preupload(self, request, name):
        files, verdicts = self.open(request, name).files, []
        for file in request.json["files"]:
            path = file["path"]
            sample = base64.b64decode(file["sample"], validate=True)
            require(len(sample) == min(512, file["size"]), "bad sample")
            mode = "lfs" if is_lfs(path) else "regular"
            verdicts.append({"path": path, "uploadMode": mode, "shouldIgnore": False})
            if path in files:
                verdicts[-1]["oid"] = id_of(path, files[path])
        return 200, {"files": verdicts}, {}

    def batch(self, request, name):
        self.open(request, name)
        require(request.headers["content-type"] == "application/vnd.git-lfs+json", "not LFS", 415)
        asked = request.json
        require(asked["operation"] == "upload" and "multipart" in asked["transfers"], "bad batch")
        for entry in asked["objects"]:
            if entry["oid"] in self.objects:
                continue
            upload = {"href": f"{self.storage}/signed/{entry['oid']}/whole?signature=sealed"}
            if entry["size"] > self.part_bytes:
                ticket = secrets.token_hex(8)
                self.parts[ticket] = {}
                header = {
                    f"{number:05}": f"{self.storage}/signed/{ticket}/{number}?signature=sealed"
                    for number in range(1, 1 - (-entry["size"] // self.part_bytes))
                }
                upload = {
                    "href": f"{self.url}/api/complete_multipart/{ticket}?signature=sealed",
                    "header": header | {"chunk_size": str(self.part_bytes)},
                }
            verify = {"href": f"{self.url}/{name}.git/info/lfs/objects/verify"}
            entry["actions"] = {"upload": upload, "verify": verify}
        return 200, {"objects": asked["objects"]}, {}

    def put(self, request, key, part):
        require("authorization" not in request.headers, "only one kind of authentication")
        if part == "whole":
            require(sha256(request.body) == key, "bad checksum")
            self.objects[key] = request.body
        else:
            self.parts[key][int(part)] = request.body
        return 200, b"", {"ETag": f'"{git_id(request.body)}"'}

    def complete(self, request, ticket):
        require(ticket in self.parts, "no such upload", 404)
        parts = sorted(self.parts.pop(ticket).items())
        tags = [{"partNumber": number, "etag": f'"{git_id(data)}"'} for number, data in parts]
        require(request.json["parts"] == tags, "these are not the parts")
        require(all(len(data) == self.part_bytes for _, data in parts[:-1]), "a part's size")
        whole = b"".join(data for _, data in parts)
        require(sha256(whole) == request.json["oid"], "bad checksum")
        self.objects[sha256(whole)] = whole
        return 200, {}, {}

    def stored(self, entry):
        data = self.objects.get(entry["oid"])
        require(data is not None and len(data) == entry["size"], "no such object", 404)
        return data

    def verify(self, request, name):
        self.open(request, name)
        self.stored(request.json)
        return 200, {}, {}

    def commit(self, request, name):
        repo = self.open(request, name)
        require(request.headers["content-type"] == "application/x-ndjson", "not NDJSON", 415)
        header, *lines = map(json.loads, request.body.splitlines())
        require(header["key"] == "header", "no header")
        parent = header["value"].get("parentCommit", repo.head)
        require(parent == repo.head, "A commit has happened since", 412)
        files = dict(repo.files)
        for line in lines:
            key, value = line["key"], line["value"]
            if key == "deletedFile":
                require(files.pop(value["path"], None) is not None, "no such file", 404)
                continue
            require(key == ("lfsFile" if is_lfs(value["path"]) else "file"), "the wrong mode")
            data = self.stored(value) if key == "lfsFile" else base64.b64decode(value["content"])
            files[value["path"]] = data
        repo.files = files
        repo.commits.append((secrets.token_hex(20), header["value"]["summary"]))
        return (
            200,
            {"commitOid": repo.head, "commitUrl": f"{self.url}/{name}/commit/{repo.head}"},
            {},
        )

    def resolve(self, request, name, path):
        repo = self.open(request, name)
        headers = {"X-Repo-Commit": repo.head}
        missing = headers | {"X-Error-Code": "EntryNotFound"}
        require(path in repo.files, "Entry not found", 404, **missing)
        data = repo.files[path]
        if not is_lfs(path):
            return 200, data, headers | {"ETag": f'"{git_id(data)}"'}
        headers |= {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
        return 302, b"", headers | {"Location": f"{self.storage}/signed/{sha256(data)}"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        path = unquote(urlsplit(self.path).path)
        request = Request(self.command, path, headers, to_storage=self.server is hub.servers[1])
        fault = hub.take_fault(request)
        size = int(headers.get("content-length", 0))
        request.body = self.rfile.read(size // 2 if fault == "cut" else size)
        if callable(fault):
            fault()
        if fault != "cut":
            status, body, headers = fault if isinstance(fault, tuple) else hub.serve(request)
        if fault in ("cut", "lose"):
            self.close_connection = True
            return
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass
