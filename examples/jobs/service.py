"""Does two jobs for syncfleet: a quick one within the call, and a long one after it."""

import json
import os
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SYNCFLEET_URL = os.environ.get("SYNCFLEET_URL", "http://127.0.0.1:8080")
SECONDS_A_PAGE = float(os.environ.get("SECONDS_A_PAGE", "1"))

Json = dict[str, Any]


def call_back(job: Json, verb: str, body: Json) -> bool:
    """False if the run no longer awaits this job, as after a cancel or a timeout."""
    request = urllib.request.Request(
        f"{SYNCFLEET_URL}/v1/runs/{job['run']}/{verb}",
        data=json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {job['token']}", "Content-Type": "application/json"},
    )
    # A repeat is harmless, so outlast a restart of the coordinator.
    while True:
        try:
            with urllib.request.urlopen(request, timeout=60):
                return True
        except urllib.error.HTTPError as refusal:
            if refusal.code < 500:
                return False
        except OSError:
            pass
        time.sleep(1)


def write_report(job: Json) -> None:
    try:
        pages = int(job["pages"])
        for page in range(pages):
            if not call_back(job, "progress", {"done": page, "total": pages, "message": "pages"}):
                return
            time.sleep(SECONDS_A_PAGE)
    except Exception as error:
        call_back(job, "fail", {"message": str(error), "retry": isinstance(error, OSError)})
    else:
        call_back(job, "complete", {"result": {"url": f"/reports/{job['id']}.pdf"}})


class Jobs(BaseHTTPRequestHandler):
    # A real service keeps these in its database, beside the work.
    accepted: dict[tuple[str, int], Json] = {}  # noqa: RUF012

    def do_POST(self) -> None:
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/count-words":
            self.answer(200, {"words": len(str(job["text"]).split())})
        elif self.path == "/reports":
            # A call can come twice. An operator's retry has the same key too, but is another run.
            if self.accepted.setdefault((self.headers["Idempotency-Key"], job["run"]), job) is job:
                threading.Thread(target=write_report, args=(job,), daemon=True).start()
            self.answer(202, {})
        else:
            self.answer(404, {})

    def answer(self, status: int, body: Json) -> None:
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "3001"))), Jobs)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
