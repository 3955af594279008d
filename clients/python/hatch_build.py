"""Puts the toolgate binary in the wheel: the one that `TOOLGATE_BINARY` names, or a release build."""

import json
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Binary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parents[1]
        binary = os.environ.get("TOOLGATE_BINARY") or build(repository)
        build_data["shared_scripts"][os.path.abspath(binary)] = "toolgate"
        for licence in repository.glob("LICENSE-*"):
            build_data["extra_metadata"][str(licence)] = licence.name
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")


def build(repository: Path) -> str:
    cargo = ["cargo", "build", "--release", "--locked", "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(cargo, cwd=repository).splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))
