"""An MCP server over HTTP on loopback. Its path says how it behaves, and it notes each request in `seen`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import urlsplit

sessions: list[str] = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(sys.argv[1], "a") as seen:
            print(json.dumps({name.lower(): value for name, value in self.headers.items()}), file=seen)
        address = urlsplit(self.path)
        if address.path == "/moved":
            self.reply(307, Location=address.query)
        elif address.path == "/locked":
            self.reply(401, "Log in first.")
        elif message["method"] == "initialize":
            sessions.append(f"session{len(sessions)}")
            info = {"name": "test", "version": "0"}
            self.answer(message, {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info})
        elif self.headers["Mcp-Session-Id"] != sessions[-1]:
            self.reply(404)
        elif message["method"] == "tools/list":
            self.answer(message, {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]})
        elif message["method"] == "tools/call":
            asked = message["params"]["arguments"]
            text = self.headers.get(asked.get("header", ""), "hi")
            padding = [0] * asked.get("values", 0)
            self.answer(message, {"content": [{"type": "text", "text": text}], "padding": padding})
            if asked.get("forget"):
                sessions.append("another")
        else:
            self.reply(202)

    def answer(self, request: Any, result: Any) -> None:
        body, kind = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), "application/json"
        if self.path == "/events":
            body, kind = f": a comment\r\n\r\nevent: message\r\ndata: {body}\r\n\r\n", "text/event-stream"
        self.reply(200, body, **{"Content-Type": kind, "Mcp-Session-Id": sessions[-1]})

    def reply(self, status: int, body: str = "", **headers: str) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
