"""MLflow's own server on loopback, behind Azure ML's limits."""

import contextlib
import io
import json
import logging
import threading
from pathlib import Path
from unittest import mock

from werkzeug.serving import make_server
from werkzeug.wrappers import Response

METRICS_A_BATCH, NAMES_A_BATCH = 250, 50


def objection_to(batch):
    metrics, params = batch.get("metrics", []), batch.get("params", [])
    if len(metrics) > METRICS_A_BATCH or len({one["key"] for one in metrics}) > NAMES_A_BATCH:
        return "the batch is too large"
    if any("refused" in one["key"] or one.get("value") == 666 for one in (*metrics, *params)):
        return "one entry is not allowed"
    return None


@contextlib.contextmanager
def strict_mlflow(folder, gateway=lambda path: None):
    """Yields its address, and a list of the batches that it has refused.

    `gateway` may return a `Response` to give in the server's place.
    """
    from mlflow.server import app, handlers
    from mlflow.store.tracking.file_store import FileStore

    refused = []

    def answer(environ, start_response):
        if (page := gateway(environ["PATH_INFO"])) is not None:
            return page(environ, start_response)
        if environ["PATH_INFO"].endswith("/log-batch"):
            body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            environ["wsgi.input"] = io.BytesIO(body)
            if message := objection_to(json.loads(body)):
                refused.append(message)
                error = json.dumps({"error_code": "BAD_REQUEST", "message": message})
                return Response(error, 400, mimetype="application/json")(environ, start_response)
        return app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, answer)
    with mock.patch.object(handlers, "_tracking_store", FileStore(str(Path(folder).absolute()))):
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", refused
        finally:
            server.shutdown()
            server.server_close()
