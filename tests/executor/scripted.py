"""A server on loopback that answers as it is told to, with a pool that is its client."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import kettle


class _Server(ThreadingHTTPServer):
    request_queue_size = 32


def answer(code, text, version="0.0.9", more=""):
    head = f"Kettle-Version: {version}\r\n" if version else ""
    return f"HTTP/1.0 {code} X\r\n{head}{more}Content-Length: {len(text)}\r\n\r\n{text}"


@contextlib.contextmanager
def scripted(*answers, asked=None):
    """The last answer repeats. With None, no route ever answers. `asked` gets the routes."""
    script, over = list(answers), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if asked is not None:
                asked.append(self.path)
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
