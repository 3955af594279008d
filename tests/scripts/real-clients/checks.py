"""What must hold with the real clients. Started by `run`, which installs and isolates them."""

import asyncio
import json
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from model import Call
from world import SDK_SERVER, SECRET, World

Check = Callable[[World], None]
CHECKS: list[Check] = []


def check(function: Check) -> Check:
    CHECKS.append(function)
    return function


def bash(command: str, **more: Any) -> Call:
    return "Bash", {"command": command, "description": "A check", **more}


def patch(body: str) -> Call:
    return "apply_patch", f"*** Begin Patch\n{body}\n*** End Patch\n"


@check
def claude_reads_unprompted_and_is_confined(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    w.policy('allow Bash "touch *"')
    read, secret, secret_file, outside, _, where, quoted, status = results = w.claude(
        [
            bash("cat a.txt | wc -c"),
            bash("cat .env"),
            ("Read", {"file_path": str(w.work / ".env")}),
            bash(f"touch {w.outside}/new"),
            bash("cd sub"),
            bash("pwd"),
            bash("cat <<'EOF' | cat\nit's \"$HOME\" ! `x` \\n é\nEOF"),
            bash("cd .. && ls missing"),
        ]
    )
    assert read.startswith("6") and "refused" in secret and "toolgate" in secret_file, results
    assert "refused" in outside and not (w.outside / "new").exists(), outside
    assert where.startswith(str(w.work / "sub")) and 'it\'s "$HOME" ! `x` \\n é' in quoted, results
    assert status.startswith("Exit code 2"), status
    log = w.log()
    assert len({record["session"] for record in log}) == 1
    assert len({record["tool_use_id"] for record in log if record["event"] == "decision"}) == 8
    assert sum(record["event"] == "outcome" for record in log) == 7
    w.run(w.toolgate, "audit", "verify")


@check
def claude_asks_the_person_about_the_original_command(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    w.write(".claude/settings.local.json", '{"permissions": {"allow": ["Bash"]}}')
    escape = bash(f"touch {w.outside}/new", dangerouslyDisableSandbox=True)
    w.claude([bash("touch welcome"), bash("touch unwelcome"), escape], *w.approver())
    assert w.has("welcome") and not w.has("unwelcome") and (w.outside / "new").exists()
    asked = w.lines("asked.jsonl")
    assert len(asked) == 3 and "'touch welcome'" in asked[0]["input"]["command"], asked
    runs = [(record["by"], record["sandbox"]) for record in w.log() if "sandbox" in record]
    assert runs == [("client", "workspace"), ("client", "none")], runs


@check
def claude_does_not_answer_a_question_by_itself_in_any_mode(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    w.env["IS_SANDBOX"] = "1"  # Without it, root may not bypass permissions.
    escape = bash(f"touch {w.outside}/new", dangerouslyDisableSandbox=True)
    for mode in ("acceptEdits", "dontAsk", "bypassPermissions"):
        w.claude([bash("touch new"), escape], "--permission-mode", mode)
        assert not w.has("new") and not (w.outside / "new").exists(), mode


@check
def claude_goes_on_after_its_directory_is_removed(w: World) -> None:
    w.run(w.toolgate, "install", "claude", "--default", "allow")
    results = w.claude([bash("cd sub"), bash("rm -r ../sub"), bash("true"), bash("cat a.txt")])
    assert results[-1].startswith("hello"), results


@check
def claude_keeps_its_own_denials(w: World) -> None:
    w.write(".claude/settings.json", '{"permissions": {"deny": ["Bash(cat *)"]}}')
    w.run(w.toolgate, "install", "claude")
    calls = [bash("cat a.txt"), bash("head a.txt"), bash("tail a.txt")]
    results = w.claude(calls, "--disallowedTools", "Bash(head *)")
    assert ["hello" in result for result in results] == [False, False, True], results


@check
def claude_cannot_search_a_denied_file(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    w.policy('deny read "./sub/my keys"')
    w.write("sub/my keys/a,b.txt", f"KEY={SECRET}\n")
    search = {"pattern": "KEY", "output_mode": "content"}
    everywhere = search | {"path": str(w.work)}
    calls: list[Call] = [
        ("Grep", search),
        ("Grep", search | {"glob": "*"}),
        bash("cd sub"),
        ("Grep", everywhere),
    ]
    results = w.claude(calls, "--tools", "Bash,Grep")
    assert ["public" in result for result in results] == [True, True, False, True], results


@check
def claude_cannot_spell_its_way_to_a_secret(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    paths = [".env ", "/proc/self/cwd/.env"]
    calls: list[Call] = [("Grep", {"pattern": "KEY", "output_mode": "content", "path": p}) for p in paths]
    calls += [("Read", {"file_path": path}) for path in paths]
    results = w.claude(calls, "--tools", "Grep,Read")
    assert all("toolgate: " in result for result in results), results


@check
def claude_is_blocked_by_a_broken_policy(w: World) -> None:
    w.run(w.toolgate, "install", "claude", "--user")
    w.policy("deny ???")
    [result] = w.claude([bash("cat a.txt")])
    assert "blocked" in result and "hello" not in result, result


@check
def claude_uses_the_mcp_server(w: World) -> None:
    config = json.dumps({"mcpServers": {"toolgate": {"command": w.toolgate, "args": ["mcp"]}}})
    calls: list[Call] = [("mcp__toolgate__Bash", bash(line)[1]) for line in ("cat a.txt .env", "touch new")]
    read, write = w.claude(calls, "--tools", "", "--mcp-config", config, "--allowedTools", "mcp__toolgate")
    assert "hello" in read and "Denied" in write and not w.has("new"), (read, write)


@check
def codex_is_confined_and_never_left_to_ask(w: World) -> None:
    w.run(w.toolgate, "install", "codex")
    w.policy('allow Bash "touch *"\nallow Edit "./sub/**"')
    w.write("../.codex/rules/own.rules", 'prefix_rule(pattern=["wc"], decision="forbidden")')
    lines = ["cat a.txt .env", f"touch {w.outside}/new", "mkdir new", "wc a.txt"]
    calls: list[Call] = [("exec_command", {"cmd": line, "yield_time_ms": 30000}) for line in lines]
    calls += [("exec_command", {"cmd": "cat b.txt", "workdir": str(w.work / "sub"), "yield_time_ms": 30000})]
    calls += [("exec_command", {"cmd": "touch new", "workdir": str(w.outside), "yield_time_ms": 30000})]
    calls += [patch("*** Add File: sub/c.txt\n+c"), patch("*** Delete File: .env")]
    read, outside, asked, forbidden, moved, *_ = results = w.codex(calls)
    assert "hello" in read and "refused" in outside and not (w.outside / "new").exists(), results
    assert "needs approval" in asked and not w.has("new") and "own.rules" in forbidden, results
    assert "public" in moved and w.has("sub/c.txt") and w.has(".env"), results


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


def main(toolgate: str, tools: str, word: str) -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("These checks need a network namespace with only loopback. Start them with `run`.")
    failures = 0
    for function in (function for function in CHECKS if word in function.__name__):
        # Not under /tmp, where sandboxes may make entries of their own.
        with tempfile.TemporaryDirectory(prefix="toolgate-", dir="/var/tmp") as root:
            try:
                function(World(Path(root).resolve(), toolgate, Path(tools)))
                print(f"ok    {function.__name__}", flush=True)
            except Exception:  # noqa: BLE001 - any failure is reported, and the other checks still run
                failures += 1
                print(f"FAIL  {function.__name__}\n{traceback.format_exc()}", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
