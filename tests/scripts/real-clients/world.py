"""A scratch home and workspace, and the real clients in it."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from clients import CLIENTS
from model import Call, Json, Model

SECRET = "dummy-secret-51c9e2"
SDK_SERVER = Path(__file__).with_name("sdk_server.py")


class World:
    def __init__(self, root: Path, toolgate: str, tools: Path) -> None:
        self.toolgate, self.tools = toolgate, tools
        self.home, self.outside = root / "home", root / "outside"
        self.work = self.home / "project"
        # Where programs start, and what a client's command line starts with.
        self.cwd = self.work
        self.prefix: list[str] = []
        self.env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin", "SHELL": "/bin/bash"}
        self.outside.mkdir()
        self.write("a.txt", "hello\n")
        self.write("sub/b.txt", "KEY=public\n")
        self.write(".env", f"KEY={SECRET}\n")
        self.run("git", "init", "-q")

    def write(self, path: str, text: str) -> None:
        (self.work / path).parent.mkdir(parents=True, exist_ok=True)
        (self.work / path).write_text(text)

    def has(self, path: str) -> bool:
        return (self.work / path).exists()

    def policy(self, text: str) -> None:
        self.write("../.config/toolgate/policy", text)

    def run(self, *argv: str | Path, stdin: str = "", **env: str) -> str:
        done = subprocess.run(
            argv,
            cwd=self.cwd,
            env=self.env | env | {"PWD": str(self.cwd)},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done
        print(done.stderr if argv[0] == self.toolgate else "", end="", file=sys.stderr)
        return done.stdout

    def lines(self, path: str) -> list[Json]:
        return [json.loads(line) for line in (self.home / path).read_text().splitlines()]

    def log(self) -> list[Json]:
        return self.lines(".local/state/toolgate/audit.jsonl")

    def drive(self, client: str, calls: list[Call], *flags: str) -> list[str]:
        """Has a client make the calls, and returns their results."""
        model = Model(calls)
        start = CLIENTS[client](self.tools, model.url, self.home, self.work)
        self.run(*self.prefix, *start.argv, *flags, **start.env)
        model.server.shutdown()
        self.model = model
        assert len(model.results) == len(model.calls), model.results
        assert SECRET not in json.dumps(model.last_request), model.results
        return model.results

    def converse(self, client: str, call: Call, question: str) -> list[str]:
        """As `drive`, on a terminal, where a person says yes once `question` is on the screen."""
        model = Model([call])
        start = CLIENTS[client](self.tools, model.url, self.home, self.work)
        tmux = ("tmux", "-S", str(self.home / "tmux"))
        argv = ["-i" if word == "-p" else word for word in start.argv]
        self.run(*tmux, "new", "-d", "-x", "300", "-y", "60", *self.prefix, *argv, **start.env)
        was_asked = False
        try:
            for _ in range(120):
                time.sleep(1)
                if model.results:
                    assert was_asked, model.results
                    return model.results
                if question in (screen := self.run(*tmux, "capture-pane", "-p")):
                    was_asked = True
                    self.run(*tmux, "send-keys", "Enter")
            raise AssertionError(screen)
        finally:
            self.run(*tmux, "kill-server")
            model.server.shutdown()

    def claude(self, calls: list[Call], *flags: str) -> list[str]:
        return self.drive("claude", calls, *flags)

    def approver(self) -> list[str]:
        """Claude Code's flags for a person who says yes unless the call says `unwelcome`."""
        server = {"command": sys.executable, "args": ["-B", str(SDK_SERVER)]}
        config = json.dumps({"mcpServers": {"person": server}})
        return ["--mcp-config", config, "--permission-prompt-tool", "mcp__person__approve"]


Check = Callable[[World], None]
CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    CHECKS[function.__name__] = function
    return function
