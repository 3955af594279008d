"""A loopback server: `server.py FOLDER [tls]`. Prints its port, and appends each request to FOLDER/seen."""
import gzip
import http.server
import json
import os
import ssl
import subprocess
import sys
import time
from urllib.parse import quote, unquote_to_bytes

FOLDER = sys.argv[1]
MEBIBYTE = bytes(1 << 20)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def pieces(self):
        if "transfer-encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = int(self.headers.get("content-length", 0))
        while left and (piece := self.rfile.read(min(left, 1 << 20))):
            left -= len(piece)
            yield piece

    def reply(self, body, status=200, length=None, **headers):
        self.send_response(status)
        for name, value in {"content_length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        with open(f"{FOLDER}/seen", "a") as log:
            print(json.dumps({**headers, "line": f"{self.command} {self.path}", "port": self.client_address[1]}), file=log)
        login = headers.get("authorization", "")
        if self.path == "/upload":
            return self.reply(b"%d bytes" % sum(map(len, self.pieces())))
        if self.path.startswith("/raw/"):
            # It reads no body, and closes with no `close_notify`.
            self.close_connection = True
            return self.wfile.write(b"HTTP/1.1 " + unquote_to_bytes(self.path[5:]))
        # Like some real servers, it leaves a body that it has no use for on the connection.
        body = b"" if self.path == "/ignore" else b"".join(self.pieces())
        if self.path == "/echo":
            self.reply(login.encode() + b" " + body, x_echo=login)
        elif self.path == "/quoted":
            login = login.strip()
            self.reply("\n".join([login, login.replace("/", "\\/"), quote(login), quote(login, safe=""),
                                  json.dumps(login), json.dumps(json.dumps(login)), quote(quote(login))]).encode())
        elif self.path == "/drip":
            self.reply(login[:20].encode(), length=len(login))
            time.sleep(0.05)
            self.wfile.write(login[20:].encode())
        elif self.path == "/stall":
            time.sleep(600)
        elif self.path == "/gzip":
            self.reply(gzip.compress(login.encode()), content_encoding="gzip")
        elif self.path.startswith("/mebibytes/"):
            count = int(self.path.split("/")[2])
            self.reply(b"", length=count << 20)
            for _ in range(count):
                self.wfile.write(MEBIBYTE)
        elif self.path.startswith("/redirect/"):
            self.reply(b"", 302, location=self.path.split("/", 2)[2])
        elif self.path == "/socket":
            self.reply(b"", 101, connection="upgrade", upgrade="websocket")
            self.wfile.write(login.encode() + b"\n" + self.rfile.readline())
            self.close_connection = True
        elif ".git/" in self.path:
            self.git(body, headers) if login else self.reply(b"", 401, www_authenticate="Basic")
        else:
            self.reply(b"served", content_type="text/plain")

    do_POST = do_PUT = do_DELETE = do_GET

    def git(self, body, headers):
        path, _, query = self.path.partition("?")
        cgi = dict(os.environ, GIT_PROJECT_ROOT=FOLDER, GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="me", PATH_INFO=path,
                   QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=headers.get("content-type", ""))
        head, _, body = subprocess.check_output(["git", "http-backend"], input=body, env=cgi).partition(b"\r\n\r\n")
        self.reply(body, content_type=dict(line.split(": ", 1) for line in head.decode().splitlines())["Content-Type"])

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer.request_queue_size = 512
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.handle_error = lambda *_: None
if sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{FOLDER}/../server.pem", f"{FOLDER}/../server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.server_port, flush=True)
server.serve_forever()
