"""The shop on the standard library alone. Usage: python3 plain_app.py PORT"""

import json
import re
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import shop


def route(method: str, target: str, content: bytes) -> shop.Reply:
    url = urlsplit(target)
    try:
        body = json.loads(content or "null")
    except ValueError:
        return shop.INVALID
    item = re.fullmatch(r"/items/([0-9]{1,18})", url.path)
    if item and method == "GET":
        return shop.read_item(int(item[1]))
    if item and method == "PUT":
        return shop.update_item(int(item[1]), body)
    if item and method == "DELETE":
        return shop.delete_item(int(item[1]))
    if (method, url.path) == ("POST", "/items"):
        return shop.create_item(body)
    if (method, url.path) == ("POST", "/quotes"):
        return shop.quote(body)
    if (method, url.path) == ("GET", "/search"):
        return shop.search(parse_qs(url.query).get("q", [""])[0])
    return shop.NOT_FOUND


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> None:
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, body = route(self.command, self.path, content)
        except Exception:
            traceback.print_exc()
            status, body = 500, {"error": "internal error"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_DELETE = answer


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
