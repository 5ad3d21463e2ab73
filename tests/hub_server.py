"""As much of the Hub's HTTP API as pushing and pulling use, in memory, on the loopback interface."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER, WRITE_TOKEN, READ_TOKEN = "alice", "hf_write", "hf_read"
ROLES = {WRITE_TOKEN: "write", READ_TOKEN: "read"}
_REPO = r"([^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # the files at each commit
    head: str = ""

    @property
    def files(self):
        return self.commits.get(self.head, {})


class Refusal(Exception):
    """A status, and the Hub's code for it."""


class Hub(ThreadingHTTPServer):
    """`faults` maps a part of a path to "drop", "stall" or a status, for the requests whose path has it."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.faults, self.requests = {}, {}, {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.requests.append(path)
        fault = next((fault for part, fault in self.server.faults.items() if part in path), None)
        if fault == "stall":
            self.rfile.read(1)  # until the client hangs up
        if fault in ("drop", "stall"):
            return
        status, self.extra = 200, {}
        try:
            if fault:
                raise Refusal(fault, "")
            routes = ((route, re.fullmatch(pattern, path)) for pattern, route in ROUTES.items())
            route, match = next((route, match) for route, match in routes if match)
            content = route(self, *match.groups())
        except Refusal as refusal:
            status, code = refusal.args
            self.extra["X-Error-Code"] = code
            content = {"error": "Refused", "url": getattr(self, "url", None)}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (self.extra | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass

    def repo(self, repo_id):
        repo = self.server.repos.get(repo_id)
        if repo is None or (repo.private and self.token not in ROLES):
            raise Refusal(404, "RepoNotFound") if self.token in ROLES else Refusal(401, "")
        return repo

    def at(self, repo_id, revision):
        repo = self.repo(repo_id)
        if (sha := repo.head if revision == "main" else revision) not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha, repo.commits[sha]

    def whoami(self):
        if self.token not in ROLES:
            raise Refusal(401, "")
        return {"name": USER, "orgs": [{"name": "studio"}], "auth": {"accessToken": {"role": ROLES[self.token]}}}

    def create(self):
        asked = json.loads(self.body)
        if self.whoami()["auth"]["accessToken"]["role"] != "write":
            raise Refusal(403, "")
        repo_id = f"{asked['organization'] or USER}/{asked['name']}"
        self.url = f"{self.server.url}/{repo_id}"
        if repo_id in self.server.repos:
            raise Refusal(409, "")
        self.server.repos[repo_id] = Repo(asked.get("visibility") == "private" or bool(asked.get("private")))
        return {"url": self.url}

    def validate(self):
        licence = re.search(r"^license: (.*)", json.loads(self.body)["content"], re.M)
        if licence and licence[1] not in ("mit", "cc-by-4.0", "other"):
            raise Refusal(400, "")
        return {}

    def preupload(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".safetensors", ".gif")) else "regular" for path in paths]
        return {
            "files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in zip(paths, modes, strict=True)]
        }

    def batch(self):
        blobs = json.loads(self.body)["objects"]
        return {
            "objects": [b | {"actions": {"upload": {"href": f"{self.server.url}/blobs/{b['oid']}"}}} for b in blobs]
        }

    def store(self, oid):
        self.server.blobs[oid] = self.body

    def commit(self, repo_id):
        repo = self.repo(repo_id)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()[1:]):
            file = line["value"]
            files[file["path"]] = self.server.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
        repo.head = hashlib.sha1(repo.head.encode() + self.body).hexdigest()
        repo.commits[repo.head] = files
        return {"commitUrl": f"{self.server.url}/{repo_id}/commit/{repo.head}", "commitOid": repo.head}

    def info(self, repo_id, revision):
        sha, files = self.at(repo_id, revision or "main")
        return {"id": repo_id, "sha": sha, "siblings": [{"rfilename": path} for path in files]}

    def tree(self, repo_id, revision):
        files = self.at(repo_id, revision)[1].items()
        return [
            {"type": "file", "path": p, "size": len(data), "oid": hashlib.sha1(data).hexdigest()} for p, data in files
        ]

    def resolve(self, repo_id, revision, path):
        sha, files = self.at(repo_id, revision)
        self.extra["X-Repo-Commit"] = sha
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha1(files[path]).hexdigest()}"'
        return files[path]

    def unknown(self):
        raise Refusal(404, "")


ROUTES = {
    "/api/whoami-v2": Handler.whoami,
    "/api/repos/create": Handler.create,
    "/api/validate-yaml": Handler.validate,
    "/api/models/.*/preupload/main": Handler.preupload,
    r".*\.git/info/lfs/objects/batch": Handler.batch,
    "/blobs/(.+)": Handler.store,
    f"/api/models/{_REPO}/commit/main": Handler.commit,
    f"/api/models/{_REPO}(?:/revision/(.+))?": Handler.info,
    f"/api/models/{_REPO}/tree/([^/]+)": Handler.tree,
    f"/{_REPO}/resolve/([^/]+)/(.+)": Handler.resolve,
    ".*": Handler.unknown,
}
