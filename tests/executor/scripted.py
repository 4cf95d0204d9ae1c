"""A server on loopback that answers as it is told to, with a pool that is its client."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import kettle


class _Server(ThreadingHTTPServer):
    request_queue_size = 32


def answer(code, text, version="0.0.9", more=""):
    head = f"Kettle-Version: {version}\r\n" if version else ""
    return f"HTTP/1.0 {code} X\r\n{head}{more}Content-Length: {len(text)}\r\n\r\n{text}"


def health(**changes):
    fields = {"kettle": "0.0.9", "protocol": 1, "judges": 1, "busy": 0, "queue": 9, "waiting": 0}
    return answer(200, json.dumps(fields | {"max_timeout_s": 9, "max_memory_gb": 9} | changes))


@contextlib.contextmanager
def scripted(*answers, asked=None, healths=None, bodies=None):
    """The last answer repeats, and None is never given. `asked` gets the routes of the posts."""
    over = threading.Event()
    scripts = {"POST": list(answers), "GET": list(healths or [health()])}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if bodies is not None and body:
                bodies.append(json.loads(body))
            if asked is not None and self.command == "POST":
                asked.append(self.path)
            script = scripts[self.command]
            if (text := script.pop(0) if script[1:] else script[0]) is None:
                over.wait()
            else:
                self.wfile.write(text.encode())

        do_GET = do_POST

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield kettle.Pool(remote=f"127.0.0.1:{server.server_port}", token="t")
        finally:
            over.set()
            server.shutdown()
