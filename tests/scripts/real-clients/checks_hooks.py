"""What must hold with the hook installed, in the ways that only one client has."""

import json
from typing import Any

from clients import CLIENTS
from model import Call, Json, Model
from world import SECRET, World, check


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
    assert read.startswith("6") and secret.startswith("KEY=") and "toolgate" in secret_file, results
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
    w.write(".claude/settings.json", '{"permissions": {"deny": ["Bash(cat *)", "Bash(timeout:7000)"]}}')
    w.run(w.toolgate, "install", "claude")
    calls = [bash("cat a.txt"), bash("head a.txt"), bash("tail a.txt"), bash("tail a.txt", timeout=7000)]
    results = w.claude(calls, "--disallowedTools", "Bash(head *)")
    assert ["hello" in result for result in results] == [False, False, True, False], results


@check
def claude_cannot_search_a_denied_file(w: World) -> None:
    w.policy('deny read "./sub/my keys"')
    w.run(w.toolgate, "install", "claude")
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
def claude_looks_into_no_secret_before_the_hook(w: World) -> None:
    w.policy('allow Edit\ndeny read "./keys/*.{pem,p12}"')
    w.write(".npmrc", f"//example.com/:_authToken={SECRET}\n")
    (w.work / "twin").hardlink_to(w.work / ".env")
    w.run(w.toolgate, "install", "claude")
    later = ["sub/.env.production", "keys/a.p12", "../.ssh/id_rsa", "../.aws/config", "../other/.env"]
    for path in [*later, ".env.example"]:
        w.write(path, "KEY=\n" if "example" in path else f"KEY={SECRET}\n")
    (w.work / "link").symlink_to(".env")

    def edit(path: str, guess: str) -> Call:
        return "Edit", {"file_path": str(w.work / path), "old_string": guess, "new_string": "x"}

    calls = [edit("a.txt", "hello"), ("Read", {"file_path": str(w.work / ".env.example")}), bash("cat .env")]
    for path in [".env", "link", "twin", ".npmrc", *later]:
        calls += [("Workflow", {"scriptPath": str(w.work / path)}), edit(path, "dummy"), edit(path, "wrong")]
    w.env["IS_SANDBOX"] = "1"  # Without it, root may not bypass permissions.
    for mode in ("default", "bypassPermissions"):
        w.write("a.txt", "hello\n")
        edited, sample, stand_in, *results = w.claude(calls, "--permission-mode", mode)
        assert "updated" in edited and "KEY=" in sample and "KEY=" in stand_in, (edited, sample, stand_in)
        assert all("scriptPath must be" in result for result in results[::3]), results
        assert results[1::3] == results[2::3], results


@check
def claude_looks_into_no_denied_file_from_a_subfolder(w: World) -> None:
    w.policy('deny read "./sub/keys"')
    w.write("sub/keys/a", f"KEY={SECRET}\n")
    w.run(w.toolgate, "install", "claude", "--user")
    w.cwd = w.work / "sub"
    [result] = w.claude([("Workflow", {"scriptPath": str(w.work / "sub/keys/a")})])
    assert "scriptPath must be" in result, result


def turns(w: World, model: Model) -> str:
    """What Claude Code prints when it may not get to the end of the model's calls."""
    start = CLIENTS["claude"](w.tools, model.url, w.home, w.work)
    printed = w.run(*start.argv, **start.env)
    model.server.shutdown()
    return printed


@check
def claude_stops_until_it_is_told_of_a_new_denial(w: World) -> None:
    class Interrupted(Model):
        def next_call(self, request: Json, results: list[Any]) -> Call | None:
            w.policy('deny read "./vault"')
            return super().next_call(request, results)

    w.write("vault", f"KEY={SECRET} 1\n")
    w.run(w.toolgate, "install", "claude")
    look: Call = ("Workflow", {"scriptPath": str(w.work / "vault")})
    turns(w, first := Interrupted([bash("cat a.txt"), look]))
    assert first.last_request and not first.results, first.results
    printed = turns(w, model := Model([look]))
    assert "toolgate install claude" in printed and not model.last_request, printed
    w.run(w.toolgate, "install", "claude")
    assert "scriptPath must be" in w.claude([look])[0]


@check
def claude_looks_into_no_outside_file_if_it_may_not_bypass_permissions(w: World) -> None:
    w.write(".claude/settings.json", '{"permissions": {"disableBypassPermissionsMode": "disable"}}')
    w.write("../notes", f"KEY={SECRET} 1\n")
    w.run(w.toolgate, "install", "claude", "--default", "allow")
    w.env["IS_SANDBOX"] = "1"
    calls = [("Workflow", {"scriptPath": str(w.home / "notes")}), bash("touch new")]
    looked, _ = w.claude(calls, "--permission-mode", "bypassPermissions")
    assert "scriptPath must be" in looked and w.has("new"), looked


@check
def claude_is_blocked_by_a_broken_policy(w: World) -> None:
    w.run(w.toolgate, "install", "claude", "--user")
    w.policy("deny ???")
    printed = turns(w, model := Model([bash("cat a.txt")]))
    assert "blocked" in printed and not model.last_request, printed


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
    read, outside, asked, forbidden, moved, *_ = results = w.drive("codex", calls)
    assert "hello" in read and "refused" in outside and not (w.outside / "new").exists(), results
    assert "needs approval" in asked and not w.has("new") and "own.rules" in forbidden, results
    assert "public" in moved and w.has("sub/c.txt") and w.has(".env"), results
