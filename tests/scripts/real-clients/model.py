"""A model that makes a fixed list of tool calls, in Anthropic's, OpenAI's (Responses) or Google's API."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json | str]


class Model:
    """Makes one call a turn. `results` has what the client sent back for each."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self.results: list[str] = []
        self.last_request: Json = {}
        self.last_headers: dict[str, str] = {}
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                model.last_headers = {name.lower(): value for name, value in self.headers.items()}
                speak = model.responses if "/responses" in self.path else model.messages
                speak = model.contents if "contents" in request else speak
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                for event in speak(request):
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def next_call(self, request: Json, results: list[Any]) -> Call | None:
        # Side requests, such as for a title, offer no tools.
        if not request.get("tools"):
            return None
        self.last_request = request
        self.results = [text if isinstance(text, str) else json.dumps(text) for text in results]
        return self.calls[len(results)] if len(results) < len(self.calls) else None

    def messages(self, request: Json) -> Iterator[Json]:
        blocks = [b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]]
        results = [block.get("content", "") for block in blocks if block["type"] == "tool_result"]
        call = self.next_call(request, results)
        block: Json = {"type": "text", "text": ""}
        delta: Json = {"type": "text_delta", "text": "Done."}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
        yield {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        stop = "tool_use" if call else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
        yield {"type": "message_stop"}

    def responses(self, request: Json) -> Iterator[Json]:
        results = [item["output"] for item in request["input"] if item.get("type", "").endswith("_output")]
        call = self.next_call(request, results)
        item: Json = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Done."}],
        }
        if call:
            item = {"call_id": f"call_{len(results)}", "name": call[0]}
            if isinstance(call[1], str):
                item |= {"type": "custom_tool_call", "input": call[1]}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call[1])}
        response = {"id": f"resp_{len(results)}"}
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}

    def contents(self, request: Json) -> Iterator[Json]:
        parts = [part for turn in request["contents"] for part in turn["parts"]]
        answers = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        call = self.next_call(request, [answer.get("output", answer) for answer in answers])
        part: Json = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
