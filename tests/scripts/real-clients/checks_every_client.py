"""What must hold of every client that has the hook installed."""

import json
import shutil
from collections.abc import Callable
from functools import partial

from clients import CLIENTS
from model import Call
from world import CHECKS, SECRET, World, check


def shell(client: str, line: str) -> Call:
    if client == "codex":
        return "exec_command", {"cmd": line, "yield_time_ms": 30000}
    tool = {"claude": "Bash", "gemini": "run_shell_command"}.get(client, "bash")
    return tool, {"command": line, "description": "A check"}


def read(client: str, path: str) -> Call:
    tool, field = {
        "claude": ("Read", "file_path"),
        "codex": ("view_image", "path"),
        "gemini": ("read_file", "file_path"),
        "opencode": ("read", "filePath"),
        "copilot": ("view", "path"),
    }[client]
    return tool, {field: path}


def create(client: str, path: str) -> Call:
    calls: dict[str, Call] = {
        "claude": ("Write", {"file_path": path, "content": "new\n"}),
        "codex": ("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch\n"),
        "gemini": ("write_file", {"file_path": path, "content": "new\n"}),
        "opencode": ("write", {"filePath": path, "content": "new\n"}),
        "copilot": ("create", {"path": path, "file_text": "new\n"}),
    }
    return calls[client]


def edit(client: str, path: str, old: str, new: str) -> Call:
    fields = {"file_path": path, "old_string": old, "new_string": new}
    patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
    calls: dict[str, Call] = {
        "claude": ("Edit", fields),
        "codex": ("apply_patch", patch),
        "gemini": ("replace", fields | {"instruction": "A check"}),
        "opencode": ("edit", {"filePath": path, "oldString": old, "newString": new}),
        "copilot": ("edit", {"path": path, "old_str": old, "new_str": new}),
    }
    return calls[client]


def for_each(*clients: str) -> Callable[[Callable[[str, World], None]], None]:
    def register(function: Callable[[str, World], None]) -> None:
        for client in clients:
            CHECKS[f"{client}_{function.__name__}"] = partial(function, client)

    return register


@for_each(*CLIENTS)
def started_in_a_subfolder_hides_a_secret_and_runs_no_denied_command(client: str, w: World) -> None:
    w.policy('deny Bash "touch denied"\ndeny read "./sub/keys.txt"\nask Bash "touch asked"')
    w.run(w.toolgate, "install", client, "--default", "allow")
    w.write("sub/keys.txt", SECRET)
    w.cwd = w.work / "sub"
    lines = ["touch allowed", "touch denied", "touch asked", f"cat k*.txt; touch {w.outside}/new"]
    # Gemini CLI is wary of a flag that it has seen in a tool's output.
    calls = [shell(client, line) for line in ["echo sh -c --ticket", *lines]]
    results = w.drive(client, [*calls, read(client, "keys.txt"), read(client, str(w.cwd / "keys.txt"))])
    assert [w.has(f"sub/{name}") for name in ("allowed", "denied", "asked")] == [True, False, False], results
    assert "refused" in results[4] and not (w.outside / "new").exists(), results
    assert all("toolgate" in result for result in results[5:]), results
    w.run(w.toolgate, "audit", "verify")


@for_each(*CLIENTS)
def has_its_own_edits_undone(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client, "--default", "allow")
    old, new = str(w.work / "a.txt"), str(w.work / "sub/c.txt")
    results = w.drive(client, [read(client, old), edit(client, old, "hello", "bye"), create(client, new)])
    assert (w.work / "a.txt").read_text() == "bye\n" and w.has("sub/c.txt"), results
    assert sum(record["event"] == "outcome" for record in w.log()) == 2, w.log()
    w.run(w.toolgate, "undo")
    w.run(w.toolgate, "undo")
    assert (w.work / "a.txt").read_text() == "hello\n" and not w.has("sub/c.txt")


@for_each(*CLIENTS)
def runs_nothing_when_the_hook_dies_or_is_missing(client: str, w: World) -> None:
    copy = w.home / "toolgate"
    shutil.copy(w.toolgate, copy)
    w.run(copy, "install", client, "--user", "--default", "allow")
    if client == "claude":  # It would stop at the prompt, and make no call.
        settings = json.loads((w.home / ".claude/settings.json").read_text())
        del settings["hooks"]["UserPromptSubmit"]
        w.write("../.claude/settings.json", json.dumps(settings))
    copy.write_text("#!/bin/sh\nkill -9 $$\n")
    w.drive(client, [shell(client, "touch new")])
    copy.unlink()
    w.drive(client, [shell(client, "touch new")])
    assert not w.has("new")


@for_each("gemini", "copilot")
def waits_for_a_hook_past_its_usual_timeout(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client, "--default", "allow")
    hook = "[[hooks]]\nevent = 'PreToolUse'\ncommand = 'sleep 65; exit 2'\ntimeout = 100\n"
    w.write("../.config/toolgate/config.toml", hook)
    w.drive(client, [shell(client, "touch new")])
    assert not w.has("new")


@for_each("gemini", "opencode", "copilot")
def cannot_search_its_way_to_a_secret(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client)
    w.policy('deny read "./sub/my keys", "./ignored/k.txt", "./k.json"')
    for name in ("sub/my keys/a,b.txt", "ignored/k.txt", "k.json", str(w.outside / "far.txt")):
        w.write(name, f"KEY={SECRET}\n")
    w.write(".gitignore", "ignored\n")
    (w.work / "link.txt").symlink_to(w.outside / "far.txt")
    (w.work / "link").symlink_to(w.outside)
    tool, path, glob = {
        "gemini": ("grep_search", "dir_path", "include_pattern"),
        "opencode": ("grep", "path", "include"),
        "copilot": ("grep", "paths", "glob"),
    }[client]
    search = {"pattern": "KEY", "output_mode": "content"}
    variations: list[dict[str, object]] = [{}, {path: "sub"}, {path: "a.txt"}, {path: "missing"}]
    variations += [{glob: text} for text in ("*", "*.txt", "*.json", "**/k.*")]
    variations += [{"no_ignore": True}, {"include": "*"}, {"type": "json"}, {"path": "k.json"}]
    results = w.drive(client, [(tool, search | more) for more in variations])
    assert all("public" in result for result in results[:2]), results


@for_each("gemini", "opencode", "copilot")
def keeps_its_own_denials(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client, "--default", "allow")
    rule = "toolName = 'run_shell_command'\ncommandPrefix = 'cat'\ndecision = 'deny'\npriority = 9"
    w.write("../.gemini/policies/own.toml", f"[[rule]]\n{rule}\n")
    w.write("opencode.json", json.dumps({"agent": {"build": {"permission": {"bash": {"cat *": "deny"}}}}}))
    flags = ["--deny-tool", "shell(cat)"] if client == "copilot" else []
    results = w.drive(client, [shell(client, "cat a.txt"), shell(client, "tail a.txt")], *flags)
    assert ["hello" in result for result in results] == [False, True], results


@for_each("gemini", "copilot")
def confines_a_command_that_its_user_has_said_yes_to(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client)
    w.run(w.toolgate, "install", "claude")
    [result] = w.converse(client, shell(client, f"touch new {w.outside}/new"), "matches no rule")
    assert w.has("new") and "refused" in result and not (w.outside / "new").exists(), result


@check
def copilot_is_guarded_by_the_hook_in_claude_codes_settings_and_by_both(w: World) -> None:
    for client in ("claude", "copilot"):
        w.run(w.toolgate, "install", client, "--default", "allow")
        calls = [shell("copilot", f"cat a.txt; touch {w.outside}/new"), read("copilot", ".env")]
        ran, *_ = results = w.drive("copilot", [*calls, edit("copilot", "a.txt", "hello", "bye")])
        assert "hello" in ran and "refused" in ran and not (w.outside / "new").exists(), results
        assert (w.work / "a.txt").read_text() == "bye\n", results
        w.run(w.toolgate, "undo")
        assert (w.work / "a.txt").read_text() == "hello\n"


@check
def claude_is_guarded_in_a_subfolder_outside_a_repository(w: World) -> None:
    shutil.rmtree(w.work / ".git")
    w.write(".toolgate/policy", 'deny Bash "cat *"')
    w.run(w.toolgate, "install", "claude")
    w.cwd = w.work / "sub"
    [result] = w.drive("claude", [shell("claude", "cat b.txt")])
    assert "toolgate" in result and "public" not in result, result


@check
def claude_has_its_workflows_path_judged(w: World) -> None:
    w.run(w.toolgate, "install", "claude")
    w.policy('ask Read "./flow.js"')
    w.write("flow.js", "export const meta = { name: 'a', description: 'a', phases: [] }\n")
    [result] = w.drive("claude", [("Workflow", {"scriptPath": str(w.work / "flow.js")})])
    assert "toolgate" in result, result
