"""toolgate as the sandbox of LangChain's deepagents: `create_deep_agent(backend=ToolgateSandbox(gate))`."""

import errno
import posixpath

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import _shell
from ._client import StrPath, Toolgate
from ._types import Completed, OutputLimitError

__all__ = ["ToolgateSandbox"]

FILE_TOOLS = ("ls", "read", "write", "edit", "delete", "grep", "glob")
ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class _FileTools(BaseSandbox):
    """Runs the scripts behind deepagents' file tools. Their output is parsed, so nothing is added to it."""

    _linger = False

    def __init__(self, gate: Toolgate, *, timeout: float = 120) -> None:
        self._gate, self._timeout = gate, timeout

    @property
    def id(self) -> str:
        return self._gate.hello()["session"]

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            done = self._gate.run(
                command, timeout=self._limit(timeout), merge_stderr=True, linger=self._linger
            )
        except OutputLimitError as error:
            return _cut_short(error)
        return self._respond(done)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            limit = self._limit(timeout)
            done = await self._gate.arun(command, timeout=limit, merge_stderr=True, linger=self._linger)
        except OutputLimitError as error:
            return _cut_short(error)
        return self._respond(done)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        moved = ((path, self._move(_shell.write_line(path), path, data)) for path, data in files)
        return [FileUploadResponse(path, error) for path, (_, error) in moved]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [FileDownloadResponse(path, *self._move(_shell.read_line(path), path)) for path in paths]

    def _limit(self, timeout: int | None) -> float | None:
        return (self._timeout if timeout is None else timeout) or None

    def _respond(self, done: Completed) -> ExecuteResponse:
        if _shell.was_stopped(done):
            return ExecuteResponse(done.remarks, _shell.status(done) or 1)
        return ExecuteResponse(_shell.text(done.stdout), done.exit_code)

    def _move(self, line: str, path: str, data: bytes = b"") -> tuple[bytes | None, str | None]:
        """A file's content, or the error's name in deepagents."""
        if not posixpath.isabs(path):
            return None, "invalid_path"
        try:
            return _shell.check(self._gate.run(line, stdin=data, timeout=self._limit(None)), path), None
        except _shell.RefusedError as error:
            return None, f"permission_denied: {error.strerror}"
        except OSError as error:
            return None, ERRORS.get(error.errno or 0, error.strerror)
        except OutputLimitError as error:
            return None, str(error)


class ToolgateSandbox(_FileTools):
    """A deepagents backend whose commands and file tools all go through `gate`, a session or a folder.

    `timeout` is in seconds, for a command that is given none.
    """

    _linger = True

    def __init__(self, gate: Toolgate | StrPath, *, timeout: float = 120) -> None:
        gate = _shell.session(gate)
        super().__init__(gate, timeout=timeout)
        files = _FileTools(gate, timeout=timeout)
        for name in dir(files):
            if name.removeprefix("a") in FILE_TOOLS:
                setattr(self, name, getattr(files, name))

    def _respond(self, done: Completed) -> ExecuteResponse:
        return ExecuteResponse(_shell.text(done.stdout, done.remarks), _shell.status(done))


def _cut_short(error: OutputLimitError) -> ExecuteResponse:
    return ExecuteResponse(_shell.text(error.stdout, str(error)), None, truncated=True)
