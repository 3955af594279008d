"""A server made with the official SDK: a tool for toolgate to confine, and a person for Claude Code to ask."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import MCPServer

server = MCPServer("sdk")


@server.tool()
def read(path: str) -> str:
    """Reads a file."""
    return Path(path).read_text()


@server.tool()
def crash() -> str:
    """Exits without an answer."""
    os._exit(3)


@server.tool(structured_output=False)
def approve(tool_name: str, input: dict[str, Any]) -> str:
    """Notes what it is asked, and says yes to all that does not say `unwelcome`."""
    with (Path.home() / "asked.jsonl").open("a") as asked:
        print(json.dumps({"tool": tool_name, "input": input}), file=asked)
    if "unwelcome" in json.dumps(input):
        return json.dumps({"behavior": "deny", "message": "The user said no."})
    return json.dumps({"behavior": "allow", "updatedInput": input})


if sys.argv[1:]:
    port, form = sys.argv[1:]
    server.run(
        "streamable-http", port=int(port), json_response=form == "json", stateless_http=form == "stateless"
    )
else:
    server.run()
