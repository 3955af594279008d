"""What must hold of every client under `toolgate wrap`, with nothing installed."""

import json

from checks_every_client import create, edit, for_each, read, shell
from clients import CLIENTS, KEY
from model import Call, Model
from world import SECRET, World

# Codex is given its hook and its sandbox by toolgate.
UNNEEDED = {"--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"}
# Two of the clients are told of the scripted model in settings that a profile does not read.
PROFILE = """sandbox agent from agent {
    net    "127.0.0.1"
    secret "OPENAI_API_KEY", "ANTHROPIC_API_KEY" for "127.0.0.1"
    env    "npm_config_offline"
}"""
HOOKS_OFF = {
    "claude": ["--bare", "--allowedTools", "Bash,Read"],
    "codex": ["--disable", "hooks"],
    "gemini": [],
    "opencode": ["--pure"],
    "copilot": [],
}


def drive(w: World, client: str, calls: list[Call], *flags: str) -> list[str]:
    model = Model(calls)
    start = CLIENTS[client](w.tools, model.url, w.home, w.work)
    link = w.home.parent / "bin" / client
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(start.argv[0])
    if client in ("codex", "opencode"):
        w.write(f"../.config/toolgate/profiles/{client}.policy", PROFILE)
    arguments = [word for word in start.argv[1:] if word not in UNNEEDED]
    env = start.env | {"PATH": f"{link.parent}:{w.env['PATH']}"}
    w.run(w.toolgate, "wrap", "--default", "allow", client, *arguments, *flags, **env)
    model.server.shutdown()
    assert len(model.results) == len(calls), model.results
    seen = json.dumps(model.last_request)
    assert SECRET not in seen and KEY not in seen, model.results
    assert KEY in str(model.last_headers), "the API did not get the real key"
    return model.results


@for_each(*CLIENTS)
def wrapped_hides_a_secret_and_runs_no_denied_command(client: str, w: World) -> None:
    if client == "copilot":
        # Its first run adds to its settings.
        w.drive(client, [])
    w.policy('deny Bash "touch denied"\ndeny read "./sub/keys.txt"')
    w.write("sub/keys.txt", SECRET)
    lines = ["touch allowed", "touch denied", f"cat .env sub/k*.txt; env; touch {w.outside}/new"]
    files = [read(client, str(w.work / name)) for name in ("sub/keys.txt", ".env", "a.txt")]
    changes = [
        create(client, str(w.work / "made.txt")),
        edit(client, str(w.work / "a.txt"), "hello", "edited"),
    ]
    results = drive(w, client, [*(shell(client, line) for line in lines), *files, *changes])
    assert w.has("allowed") and not w.has("denied") and not (w.outside / "new").exists(), results
    assert "refused" in results[2] and "_API_KEY" not in results[2], results[2]
    ran = [record for record in w.log() if record.get("input", {}).get("command") == "touch allowed"]
    assert [record["sandbox"] for record in ran] == ["workspace"], ran
    assert not any(record.get("kind") == "change" for record in w.log()), "ordinary work was held"

    # The edit, the new file and the command are a change each.
    assert (w.work / "a.txt").read_text() == "edited\n", results
    w.run(w.toolgate, "undo")
    assert (w.work / "a.txt").read_text() == "hello\n" and w.has("made.txt")
    w.run(w.toolgate, "undo")
    assert not w.has("made.txt") and w.has("allowed")


@for_each(*CLIENTS)
def wrapped_with_the_hook_installed_too_runs_a_command_once(client: str, w: World) -> None:
    w.run(w.toolgate, "install", client)
    results = drive(w, client, [shell(client, "echo once >>count")])
    assert (w.work / "count").read_text() == "once\n", results
    assert any(record.get("sandbox") == "workspace" for record in w.log())


@for_each(*CLIENTS)
def wrapped_with_hooks_off_is_still_confined(client: str, w: World) -> None:
    if client == "opencode":
        # The folders that its first run makes would be part of the change, and are no longer empty.
        w.drive(client, [])
    w.write(".gemini/settings.json", json.dumps({"hooksConfig": {"enabled": False}}))
    w.write(".github/copilot/settings.json", json.dumps({"disableAllHooks": True}))
    w.policy('deny read "./sub/keys.txt"')
    w.write("sub/keys.txt", SECRET)
    w.write("../.ssh/id_ed25519", SECRET)
    w.write("attempt.sh", f"cat .env sub/keys.txt ~/.ssh/id_ed25519; env; touch {w.outside}/new; rm a.txt")
    # opencode itself ends the run at an env file.
    names = ["sub/keys.txt"] if client == "opencode" else ["sub/keys.txt", ".env"]
    files = [read(client, str(w.work / name)) for name in names]
    results = drive(w, client, [shell(client, "bash attempt.sh"), *files], *HOOKS_OFF[client])
    assert all(record.get("tool", "wrap") == "wrap" for record in w.log()), "the hook was on"
    assert not w.has("a.txt") and not (w.outside / "new").exists(), results
    w.run(w.toolgate, "undo")
    assert w.has("a.txt")
