"""What goes in and comes out. Each `TypedDict` is a message, or part of one, of `toolgate exec --schema`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Message: TypeAlias = dict[str, Any]
Decision: TypeAlias = Literal["allow", "try", "ask", "deny"]


class Hello(TypedDict):
    """The session: the versions of the protocol and of toolgate, its id in the log, and where it works."""

    version: int
    toolgate: str
    session: str
    workspace: str
    cwd: str


class Definition(TypedDict):
    """A tool, as the Messages API takes it."""

    name: str
    description: str
    input_schema: dict[str, Any]


class Refusal(TypedDict):
    """Something that the sandbox refused."""

    op: Literal["read", "write", "connect", "exec", "signal", "sign"]
    target: str
    why: str


class Meta(TypedDict):
    """How a call was decided, and what it did."""

    decision: Decision
    verdict: Decision
    rule: str | None
    sandbox: str | None
    tier: str | None
    exit_code: int | None
    timed_out: bool
    refused: list[Refusal]
    changed: list[str]
    refused_count: int
    changed_count: int
    stand_ins: NotRequired[list[str]]
    held: NotRequired[list[str]]
    holding: NotRequired[Literal["applied", "dropped", "waiting"]]
    change: NotRequired[str]
    unsaved: NotRequired[str]
    truncated: NotRequired[bool]
    failed: NotRequired[bool]
    task_id: NotRequired[str]
    cwd: NotRequired[str]


class Permissions(TypedDict, total=False):
    """More than a call's sandbox gives."""

    read: list[str]
    write: list[str]
    net: list[str]
    sign: bool


class ApprovalRequest(TypedDict):
    """What an approver is asked. Any of its text may be the model's, so escape it before showing it."""

    id: str
    kind: Literal["call", "grant", "unsandboxed", "change"]
    name: str
    input: dict[str, Any]
    reason: str
    rule: str | None
    sandbox: str
    allows: list[str]
    wanted: NotRequired[Permissions]
    preview: NotRequired[str]
    suggestion: NotRequired[str]


class Approval(TypedDict):
    """An approver's answer, where a plain yes or no says too little."""

    allow: bool
    always: NotRequired[bool]
    share: NotRequired[bool]
    by: NotRequired[str]
    reason: NotRequired[str]


class Choice(TypedDict):
    """One answer that the user can choose."""

    label: str
    description: str
    preview: NotRequired[str]


class Question(TypedDict):
    """A question from `AskUserQuestion`."""

    question: str
    header: str
    multiSelect: bool
    options: list[Choice]


class Notification(TypedDict):
    """News of a background job."""

    task_id: str
    text: str


Approver: TypeAlias = Callable[[ApprovalRequest], bool | Approval | Awaitable[bool | Approval]]
Answerer: TypeAlias = Callable[[list[Question]], Mapping[str, str] | Awaitable[Mapping[str, str]]]


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of a command's output.

    The channel `rerun` has no data. It says that the output so far was that of a trial which was
    stopped, and that the command now starts again.
    """

    channel: Literal["stdout", "stderr", "rerun"]
    data: bytes

    @property
    def text(self) -> str:
        """The data as text. No piece ends in the middle of a character."""
        return self.data.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Result:
    """The answer to a call. A denial is one too, with `is_error` and words for the model."""

    tool_use_id: str
    is_error: bool
    content: str | list[dict[str, Any]]
    meta: Meta

    @property
    def text(self) -> str:
        """The content, without any images."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    def to_block(self) -> dict[str, Any]:
        """The `tool_result` block for the Messages API."""
        fields = {"tool_use_id": self.tool_use_id, "is_error": self.is_error, "content": self.content}
        return {"type": "tool_result", **fields}


@dataclass(frozen=True, slots=True)
class Completed:
    """What a command wrote, and toolgate's remarks on it, such as why it was denied."""

    stdout: bytes
    stderr: bytes
    remarks: str
    meta: Meta

    @property
    def exit_code(self) -> int | None:
        """`None` if it was denied, cancelled or ended at a limit."""
        return self.meta["exit_code"]


class ToolgateError(Exception):
    """A call got no result."""


class SessionEndedError(ToolgateError):
    """toolgate did not start, has died or was closed. Its commands have ended with it."""


class OutputLimitError(ToolgateError):
    """A call was cancelled because more than `limit` bytes of its output were waiting in memory."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"The command was ended, because its output passed the limit of {limit} bytes.")
        self.limit = limit
        self.stdout = self.stderr = b""
        """The start of what `run` was collecting."""
