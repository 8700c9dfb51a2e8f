"""A W&B server on loopback, with just enough for a run to start, log, finish and resume.

It also hands an agent the trials of a sweep.
"""

import gzip
import json
import re
import threading
import time
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ServedRun:
    def __init__(self):
        self.fields, self.history, self.summary, self.exit_code = {}, [], {}, None

    @property
    def config(self):
        entries = json.loads(self.fields.get("config") or "{}")
        return {key: entry["value"] for key, entry in entries.items() if key != "_wandb"}

    def curve(self, key):
        return [(row["step"], row[key]) for row in self.history if key in row]


class WandbServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(ServedRun)
        self.commands = deque()  # For an agent, one at each heartbeat.
        self.requests = 0
        self.bodies = []
        self.status = 200
        self.retry_after = None  # Then the next request for rows gets a 429 with this wait.
        self.times_of_rows = []
        self.read = lambda path, stream, size: stream.read(size)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # Clients hang up.

    @property
    def run(self):
        (run,) = self.runs.values()
        return run

    def add_trial(self, run_id, **params):
        arguments = {name: {"value": value} for name, value in params.items()}
        self.commands.append({"type": "run", "run_id": run_id, "args": arguments})

    def answer(self, path, body):
        if path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s*(\w*)", request["query"])[1]
            handler = getattr(self, f"on_{operation}", lambda variables: {})
            return {"data": handler(request.get("variables") or {})}
        if path.endswith("/file_stream"):
            self.on_stream(self.runs[path.split("/")[-2]], json.loads(body))
        elif path.endswith("/wandb-summary.json"):
            self.runs[path.split("/")[-2]].summary = json.loads(body)
        return {}

    def on_stream(self, run, message):
        chunk = message.get("files", {}).get("wandb-history.jsonl")
        if chunk:
            # As the real one, it keeps lines by their offset, whatever was there.
            start, lines = chunk["offset"], list(map(json.loads, chunk["content"]))
            assert start <= len(run.history), "the client has left a gap"
            run.history[start : start + len(lines)] = lines
        if summary := message.get("files", {}).get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        run.exit_code = message.get("exitcode", run.exit_code)

    def on_Viewer(self, variables):
        user = {"id": "1", "entity": "team", "username": "user", "flags": "{}"}
        return {"viewer": {**user, "teams": {"edges": []}}}

    def on_ServerFeaturesQuery(self, variables):
        return {"serverInfo": {"features": []}}

    def on_CreateAgent(self, variables):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def on_Heartbeat(self, variables):
        commands = [self.commands.popleft()] if self.commands else []
        return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}

    def on_UpsertBucket(self, variables):
        run_id = variables.get("name") or variables["id"]
        fields = self.runs[run_id].fields
        fields.update({key: value for key, value in variables.items() if value is not None})
        project = {
            "id": "1",
            "name": fields.get("project", "p"),
            "entity": {"id": "1", "name": "team"},
        }
        bucket = {"id": run_id, "name": run_id, "displayName": fields.get("displayName")}
        bucket["historyLineCount"] = len(self.runs[run_id].history)
        return {"upsertBucket": {"bucket": {**bucket, "project": project}, "inserted": True}}

    def on_CreateRunFiles(self, variables):
        run_id = variables["run"]
        files = [{"name": n, "uploadUrl": f"{self.url}/{run_id}/{n}"} for n in variables["files"]]
        return {"createRunFiles": {"runID": run_id, "uploadHeaders": [], "files": files}}

    def on_RunResumeStatus(self, variables):
        run = self.runs.get(variables["name"])
        if run is None:
            return {}
        bucket = {
            "id": variables["name"],
            "name": variables["name"],
            "config": run.fields.get("config", "{}"),
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
            "tags": [],
        }
        return {"model": {"id": "1", "name": "p", "bucket": bucket}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests += 1
        body = server.read(self.path, self.rfile, int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        server.bodies.append(body)
        status, wait = server.status, None
        if self.path.endswith("/file_stream"):
            server.times_of_rows.append(time.monotonic())
            wait, server.retry_after = server.retry_after, None
            status = status if wait is None else 429
        reply = json.dumps(server.answer(self.path, body) if status == 200 else {}).encode()
        self.send_response(status)
        if wait is not None:
            self.send_header("Retry-After", str(wait))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST

    def log_message(self, *args):
        pass
