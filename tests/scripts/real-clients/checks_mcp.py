"""What must hold with the official MCP SDK, as a client and as a server."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from world import SDK_SERVER, SECRET, World, check


@check
def the_sdk_client_works_in_both_revisions(w: World) -> None:
    async def session(mode: str) -> str:
        async def person(context: Any, params: Any) -> ElicitResult:
            return ElicitResult(action="decline" if "unwelcome" in params.message else "accept", content={})

        server = StdioServerParameters(command=w.toolgate, args=["mcp"], env=w.env, cwd=w.work)
        async with Client(server, mode=mode, elicitation_callback=person) as client:
            assert "Bash" in {tool.name for tool in (await client.list_tools()).tools}
            assert not (await client.call_tool("Bash", {"command": f"touch {mode}"})).is_error
            assert (await client.call_tool("Bash", {"command": "touch unwelcome"})).is_error
            slow = asyncio.create_task(client.call_tool("Bash", {"command": f"touch {mode}.on; sleep 900"}))
            while not w.has(f"{mode}.on") and not slow.done():
                await asyncio.sleep(0.05)
            slow.cancel()
            await asyncio.wait_for(client.call_tool("Read", {"file_path": "a.txt"}), 90)
            return client.protocol_version

    assert [asyncio.run(session(mode)) for mode in ("legacy", "auto")] == ["2025-11-25", "2026-07-28"]
    assert w.has("legacy") and w.has("auto") and not w.has("unwelcome")
    assert sum(record.get("status") == "stopped" for record in w.log()) == 2


@check
def the_sdk_server_runs_in_its_sandbox(w: World) -> None:
    w.policy(f'allow mcp__sdk__*\nsandbox sdk from readonly {{ read "{sys.prefix}", "{sys.base_prefix}" }}')
    table = f'command = "{sys.executable}"\nargs = ["{SDK_SERVER}"]\nsandbox = "sdk"\nstartup_timeout = 120'
    w.write("../.config/toolgate/config.toml", f"[mcp_servers.sdk]\n{table}\n")
    calls = [("read", {"path": ".env"}), ("crash", {}), ("read", {"path": "a.txt"})]
    uses = [
        {"type": "tool_use", "id": "1", "name": f"mcp__sdk__{name}", "input": input} for name, input in calls
    ]
    printed = w.run(w.toolgate, "exec", stdin="".join(json.dumps(use) + "\n" for use in uses))
    secret, crashed, read = map(json.loads, printed.splitlines())
    assert SECRET not in printed and secret["meta"]["refused"], secret
    assert "status 3" in crashed["content"] and read["content"].startswith("hello"), printed


@check
def the_sdk_server_is_reached_over_http_only_by_a_grant(w: World) -> None:
    use = {"type": "tool_use", "id": "1", "name": "mcp__sdk__read", "input": {"path": "a.txt"}}
    for form in ("events", "json", "stateless"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # The SDK redirects this path to the one with no slash.
        table = f'url = "http://127.0.0.1:{port}/mcp/"\nsandbox = "sdk"'
        w.write("../.config/toolgate/config.toml", f"[mcp_servers.sdk]\n{table}\n")
        argv, quiet = [sys.executable, str(SDK_SERVER), str(port), form], subprocess.DEVNULL
        with subprocess.Popen(argv, cwd=w.work, env=w.env, stdout=quiet, stderr=quiet) as server:
            try:
                while server.poll() is None and not is_listening(port):
                    time.sleep(0.1)
                for grant, told in [(f'net "127.0.0.1:{port}"', "hello"), ("", "There is no tool")]:
                    w.policy(f"allow mcp__sdk__*\nsandbox sdk from readonly {{ {grant} }}")
                    printed = w.run(w.toolgate, "exec", stdin=json.dumps(use))
                    assert json.loads(printed)["content"].startswith(told), (form, printed)
            finally:
                server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
