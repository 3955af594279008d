"""toolgate as the workspace of Pydantic AI: `Agent(model, capabilities=[ToolgateWorkspace(gate)])`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

from . import _shell
from ._client import StrPath, Toolgate
from ._types import Completed, OutputLimitError, SessionEndedError

__all__ = ["ToolgateBackend", "ToolgateWorkspace"]

PROVIDER = "toolgate"


class _Commands:
    """Runs the commands from which Pydantic AI derives its file operations."""

    def __init__(self, gate: Toolgate, ref: WorkspaceRef | None = None) -> None:
        self._gate, self._ref = gate, ref

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def working_dir(self) -> str:
        try:
            folder = (await self._gate.ahello())["cwd"]
        except SessionEndedError as error:
            raise WorkspaceUnavailableError(str(error)) from error
        own = WorkspaceRef(provider=PROVIDER, id=folder)
        if self._ref not in (None, own):
            raise WorkspaceUnavailableError(f"this session works in {folder}, and not in {self._ref}")
        if not os.path.isdir(folder):  # noqa: ASYNC240
            raise WorkspaceUnavailableError(f"the workspace {folder} is gone")
        self._ref = own
        return folder

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return self._result(await self._run(_line(command, shell, env), timeout=timeout, linger=True))

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        # Pydantic AI's own way hides the command behind `exec "$@"`, where no rule could match it.
        line = f"cd -- {shlex.quote(cwd)} || exit\n{_line(command, shell, env)}"
        return self._result(await self._run(line, timeout=timeout, linger=True))

    async def _run(
        self, line: str, *, stdin: bytes = b"", timeout: float | None = None, linger: bool = False
    ) -> Completed:
        validate_timeout(timeout)
        await self.working_dir()
        try:
            done = await self._gate.arun(line, stdin=stdin, timeout=timeout, linger=linger)
        except SessionEndedError as error:
            raise WorkspaceUnavailableError(str(error)) from error
        except OutputLimitError as error:
            stdout, stderr = _shell.text(error.stdout), _shell.text(error.stderr)
            raise WorkspaceOutputLimitError(
                str(error), limit=error.limit, stdout=stdout, stderr=stderr
            ) from error
        await self.working_dir()
        if done.meta["timed_out"]:
            raise WorkspaceTimeoutError(
                done.remarks, stdout=_shell.text(done.stdout), stderr=_shell.text(done.stderr)
            )
        return done

    def _result(self, done: Completed) -> CommandResult:
        if _shell.was_stopped(done) or (done.exit_code != 0 and done.meta["refused"]):
            raise PermissionError(done.remarks)
        stdout, stderr = _shell.text(done.stdout), _shell.text(done.stderr)
        return CommandResult(exit_code=_shell.status(done), stdout=stdout, stderr=stderr)


class ToolgateBackend(_Commands):
    """A workspace backend whose commands and file operations all go through `gate`.

    toolgate's remarks follow a command's standard error. A denied command has the exit code 126.
    """

    def __init__(self, gate: Toolgate, ref: WorkspaceRef | None = None) -> None:
        super().__init__(gate, ref)
        self._derived = Workspace(_Commands(gate, ref))

    async def read_bytes(self, path: str) -> bytes:
        return _shell.check(await self._run(_shell.read_line(path)), path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        _shell.check(await self._run(_shell.write_line(path), stdin=data), path)

    async def stat(self, path: str) -> FileEntry:
        return await (await self._files()).stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        return await (await self._files()).list_dir(path)

    async def make_dir(self, path: str) -> None:
        await (await self._files()).make_dir(path)

    async def remove(self, path: str) -> None:
        await (await self._files()).remove(path)

    async def exists(self, path: str) -> bool:
        return await (await self._files()).exists(path)

    async def realpath(self, path: str) -> str:
        return await (await self._files()).realpath(path)

    async def _files(self) -> Workspace:
        """The first operation of any kind sets `ref`."""
        await self.working_dir()
        return self._derived

    def _result(self, done: Completed) -> CommandResult:
        stdout, stderr = _shell.text(done.stdout), _shell.text(done.stderr, done.remarks)
        return CommandResult(exit_code=_shell.status(done), stdout=stdout, stderr=stderr)


@dataclass
class ToolgateWorkspace(AbstractCapability[Any]):
    """Gives each run of an agent `gate`'s workspace. A ref in a run's history cannot lead to another."""

    gate: Toolgate | StrPath

    def __post_init__(self) -> None:
        self._session = _shell.session(self.gate)

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> ToolgateBackend | None:
        return ToolgateBackend(self._session, ref) if ref is None or ref.provider == PROVIDER else None


def _line(command: WorkspaceCommand, shell: bool, env: Mapping[str, str] | None) -> str:
    if isinstance(command, str) != shell:
        raise TypeError("a string needs `shell=True`, and a sequence of arguments `shell=False`")
    lines = []
    for name, value in (env or {}).items():
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot be the name of a variable")
        lines.append(f"export {name}={shlex.quote(value)}")
    return "\n".join([*lines, command if isinstance(command, str) else shlex.join(command)])
