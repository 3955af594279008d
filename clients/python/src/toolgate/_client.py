"""A session, and its calls in both a blocking and an async form."""

import asyncio
import base64
import importlib.metadata
import inspect
import itertools
import math
import os
import queue
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from ._asking import Callbacks
from ._connection import ANSWERS, REQUESTS, Call, Connection, Event, start
from ._types import (
    Answerer,
    Approver,
    Completed,
    Decision,
    Definition,
    Hello,
    Message,
    Notification,
    Output,
    OutputLimitError,
    Result,
    SessionEndedError,
    ToolgateError,
)

StrPath = str | os.PathLike[str]
OnOutput = Callable[[Output], object]


class Toolgate:
    """One session of `toolgate exec`. Threads and tasks may share it.

    Each method that waits has an async twin, whose name starts with `a`.

    Args:
        workspace: The folder that calls work in. By default toolgate finds it from the current one.
        policy: A file that replaces all but the managed policy.
        default: The verdict on calls that no rule matches.
        audit: The log's file.
        read_only: Whether everything runs in the `readonly` sandbox.
        tools: The only tools that exist.
        approver: Asked when the policy says to ask. With none, such a call is denied.
        answerer: Answers `AskUserQuestion`.
        on_notification: Hears of background jobs, on a thread of the session's.
        max_output: The most bytes of one call's output that are kept in memory.
        env: toolgate's environment, in place of this program's.
        binary: The program. By default the one that came with this package, or else the one on `PATH`.
        args: More flags for `toolgate exec`.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        policy: StrPath | None = None,
        default: Decision | None = None,
        audit: StrPath | None = None,
        read_only: bool = False,
        tools: Sequence[str] | None = None,
        approver: Approver | None = None,
        answerer: Answerer | None = None,
        on_notification: Callable[[Notification], object] | None = None,
        max_output: int = 64 << 20,
        env: Mapping[str, str] | None = None,
        binary: StrPath | None = None,
        args: Sequence[str] = (),
    ) -> None:
        paths = {"workspace": workspace, "policy": policy, "audit": audit}
        flags = {
            name: os.path.abspath(os.path.expanduser(path))
            for name, path in paths.items()
            if path is not None
        }
        flags |= {"default": default} if default else {}
        flags |= {"tools": ",".join(tools)} if tools is not None else {}
        flags |= {"approver": "stdio"} if approver or answerer else {}
        argv = [find_binary(binary), "exec", *(f"--{name}={value}" for name, value in flags.items())]
        argv += ["--read-only"] if read_only else []
        self._connection = Connection([*argv, *args], flags.get("workspace", "."), env)
        self._close = weakref.finalize(self, self._connection.close)
        self._callbacks = Callbacks(approver, answerer, on_notification)
        self._max_output = max_output
        self._numbers = itertools.count(1)
        start(self._callbacks.serve_jobs, self._connection)

    def hello(self) -> Hello:
        """Waits until the session has started, and describes it."""
        return self._connection.hello.result()

    async def ahello(self) -> Hello:
        hello = self._connection.hello
        return hello.result() if hello.done() else await asyncio.wrap_future(hello)

    def tools(self) -> list[Definition]:
        """The tools, for a model."""
        return list(self._exchange(self._request("list_tools", None))["tools"])

    async def atools(self) -> list[Definition]:
        return list((await self._aexchange(self._request("list_tools", None)))["tools"])

    def call(
        self, name: str, input: Mapping[str, Any], *, id: str | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Makes a model's tool call. `on_output` is given a command's output while it runs.

        Any exception meanwhile, from a callback or Ctrl-C, cancels the call and is raised here.
        """
        return result(self._exchange(self._tool_use(name, input, id, on_output), on_output))

    async def acall(
        self, name: str, input: Mapping[str, Any], *, id: str | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Cancelling the task cancels the call. `on_output` may be a coroutine function."""
        return result(await self._aexchange(self._tool_use(name, input, id, on_output), on_output))

    def run(
        self,
        command: str,
        *,
        stdin: bytes = b"",
        timeout: float | None = None,
        merge_stderr: bool = False,
        linger: bool = False,
        id: str | None = None,
        on_output: OnOutput | None = None,
    ) -> Completed:
        """Runs a line of bash, and returns all of its output as bytes. It is judged as a `Bash` call is.

        `timeout` is in seconds. With `linger`, the processes that it leaves go on as a background job.
        """
        with Collector() as output:
            request = self._run(command, stdin, timeout, merge_stderr, linger, id)
            return output.completed(self._exchange(request, on_output, output))

    async def arun(
        self,
        command: str,
        *,
        stdin: bytes = b"",
        timeout: float | None = None,
        merge_stderr: bool = False,
        linger: bool = False,
        id: str | None = None,
        on_output: OnOutput | None = None,
    ) -> Completed:
        with Collector() as output:
            request = self._run(command, stdin, timeout, merge_stderr, linger, id)
            return output.completed(await self._aexchange(request, on_output, output))

    def cancel(self, id: str) -> None:
        """Ends the call with this id, from any thread. Its result has the output so far."""
        self._connection.send({"type": "cancel", "id": id})

    def close(self) -> None:
        """Ends every call and job, and waits until the log says so."""
        self._close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    def __enter__(self) -> Self:
        self.hello()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self.ahello()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _request(self, kind: str, id: str | None, **fields: object) -> Message:
        return {"type": kind, "id": id or f"call-{next(self._numbers)}", **fields}

    def _tool_use(self, name: str, input: Mapping[str, Any], id: str | None, on_output: object) -> Message:
        return self._request("stream_tool_use" if on_output else "tool_use", id, name=name, input=dict(input))

    def _run(
        self, command: str, stdin: bytes, timeout: float | None, merge: bool, linger: bool, id: str | None
    ) -> Message:
        input = {"command": command} | ({} if timeout is None else {"timeout": math.ceil(timeout * 1000)})
        encoded = base64.b64encode(stdin).decode()
        return self._request("run", id, input=input, stdin=encoded, merge_stderr=merge, linger=linger)

    def _exchange(
        self, request: Message, on_output: OnOutput | None = None, output: "Collector | None" = None
    ) -> Message:
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        call = Call(events.put, self._max_output)
        with self._connection.open(request, call):
            while True:
                event = take(events.get(), call, output)
                if isinstance(event, Output):
                    if on_output:
                        on_output(event)
                elif event["type"] in REQUESTS:
                    self._reply(call, self._callbacks.reply(event))
                elif event["type"] in ANSWERS:
                    return event

    async def _aexchange(
        self, request: Message, on_output: OnOutput | None = None, output: "Collector | None" = None
    ) -> Message:
        events: asyncio.Queue[Event] = asyncio.Queue()
        loop = self._callbacks.loop = asyncio.get_running_loop()

        def deliver(event: Event) -> None:
            # The loop may have been closed with this task still in it.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(events.put_nowait, event)

        call = Call(deliver, self._max_output)
        with self._connection.open(request, call):
            while True:
                event = take(await events.get(), call, output)
                if isinstance(event, Output):
                    if on_output and inspect.isawaitable(handled := on_output(event)):
                        await handled
                elif event["type"] in REQUESTS:
                    self._reply(call, await self._callbacks.areply(event))
                elif event["type"] in ANSWERS:
                    return event

    def _reply(self, call: Call, reply: Message) -> None:
        self._connection.send(reply)
        call.answered += 1


class Collector:
    """Keeps the output of a `run`."""

    def __init__(self) -> None:
        self._pieces: list[Output] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, OutputLimitError):
            error.stdout, error.stderr = self._joined("stdout"), self._joined("stderr")

    def add(self, piece: Output) -> None:
        if piece.channel == "rerun":
            self._pieces.clear()
        self._pieces.append(piece)

    def completed(self, message: Message) -> Completed:
        return Completed(
            self._joined("stdout"), self._joined("stderr"), result(message).text, message["meta"]
        )

    def _joined(self, channel: str) -> bytes:
        return b"".join(piece.data for piece in self._pieces if piece.channel == channel)


def take(event: Event, call: Call, output: Collector | None) -> Message | Output:
    if isinstance(event, ToolgateError):
        raise event
    if isinstance(event, Output) and output:
        output.add(event)
    elif isinstance(event, Output):
        call.output_released += len(event.data)
    return event


def result(message: Message) -> Result:
    return Result(message["tool_use_id"], message["is_error"], message["content"], message["meta"])


def find_binary(given: StrPath | None) -> str:
    """An absolute path, since toolgate starts in the workspace, where a relative one could be the model's."""
    if given is None:
        with suppress(importlib.metadata.PackageNotFoundError):
            files = importlib.metadata.files("toolgate") or []
            given = next((str(it.locate()) for it in files if it.name == "toolgate"), None)
    found = shutil.which(given or "toolgate")
    if found is None:
        raise SessionEndedError(f"toolgate did not start: there is no program {given or 'toolgate on PATH'}")
    return os.path.abspath(found)
