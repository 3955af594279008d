"""What the adapters share: a session, a status for every command, and files moved by commands in the sandbox."""

import errno
import os
import posixpath
import shlex

from ._client import StrPath, Toolgate
from ._types import Completed

# A line's exit status is the errno plus this, clear of the statuses that programs use.
ERRNO_BASE = 64
ERRNOS = (errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.EISDIR, errno.EINVAL)
MISSING, FORBIDDEN, NOT_FOLDER, FOLDER, SPECIAL = (f"exit {ERRNO_BASE + number}" for number in ERRNOS)


class RefusedError(PermissionError):
    """It was toolgate that kept a file from being read or written, and these are its words."""


def session(gate: Toolgate | StrPath) -> Toolgate:
    """`gate`, or a session for that folder. Unless a policy says otherwise, only its sandbox refuses."""
    return gate if isinstance(gate, Toolgate) else Toolgate(gate, args=["--fallback=allow"])


def status(done: Completed) -> int:
    """The status that `toolgate run` would exit with."""
    if done.exit_code is not None:
        return done.exit_code
    if done.meta["timed_out"]:
        return 124
    return 126 if done.meta["decision"] == "deny" else 137


def was_stopped(done: Completed) -> bool:
    """Whether toolgate kept the command from doing its work, whatever the command itself believes."""
    return done.exit_code is None or done.meta.get("holding", "applied") != "applied"


def text(output: bytes, remarks: str = "") -> str:
    """Output for a model, with toolgate's remarks after it."""
    decoded = output.decode(errors="replace")
    return "\n\n".join(filter(None, [decoded.rstrip("\n"), remarks])) if remarks else decoded


def read_line(path: str) -> str:
    """Prints a regular file."""
    file = shlex.quote(path)
    return (
        f"test -e {file} || {MISSING}; test -d {file} && {FOLDER}; test -f {file} || {SPECIAL}; "
        f"cat -- {file} || {FORBIDDEN}"
    )


def write_line(path: str) -> str:
    """Copies its input to a regular file, so that the content stays out of the log."""
    file, parent = shlex.quote(path), shlex.quote(posixpath.dirname(path))
    return (
        f"test -d {file} && {FOLDER}; test -e {file} && ! test -f {file} && {SPECIAL}; "
        f"test -d {parent} || mkdir -p -- {parent} || {NOT_FOLDER}; cat >{file}"
    )


def check(done: Completed, path: str) -> bytes:
    """The output of a `read_line` or a `write_line`, or else the error that `open` would raise."""
    if done.exit_code == 0 and not was_stopped(done):
        return done.stdout
    said = done.stderr.decode(errors="replace").strip()
    if done.meta["timed_out"]:
        raise TimeoutError(errno.ETIMEDOUT, done.remarks, path)
    if was_stopped(done) or done.meta["refused"]:
        raise RefusedError(errno.EACCES, done.remarks, path)
    number = errno.EACCES if os.strerror(errno.EACCES) in said else status(done) - ERRNO_BASE
    raise OSError(number, os.strerror(number), path) if number in ERRNOS else OSError(errno.EIO, said, path)
