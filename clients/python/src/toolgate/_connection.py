"""The `toolgate exec` process, and the routing of its lines to the calls that wait for them."""

import base64
import json
import logging
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import IO, cast

from ._types import Hello, Message, Output, OutputLimitError, SessionEndedError, ToolgateError

PROTOCOL_VERSION = 1
# How long toolgate gets to end its commands and write their records, in seconds.
CLOSE_TIMEOUT = 30
REQUESTS = ("approval_request", "question")
ANSWERS = ("tool_result", "tools", "error")

Event = Message | Output | ToolgateError
log = logging.getLogger("toolgate")


def denial(id: str, reason: str) -> Message:
    """The reply that turns down either kind of request."""
    return {"type": "approval", "id": id, "allow": False, "reason": reason}


class Call:
    """A request that has been sent, and whose answer has not yet come."""

    def __init__(self, deliver: Callable[[Event], object], max_output: int) -> None:
        self.deliver: Callable[[Event], object] | None = deliver
        self.max_output = max_output
        # The reader adds to the first of each pair, and the caller to the second.
        self.output_received = self.output_released = 0
        self.asked = self.answered = 0


class Connection:
    """Threads do all the reading and writing, so no caller blocks, and Ctrl-C cannot cut a line in two."""

    def __init__(self, argv: Sequence[str], cwd: str, env: Mapping[str, str] | None) -> None:
        pipe = subprocess.PIPE
        try:
            # In a session of its own it misses the terminal's Ctrl-C, which cancels one call instead.
            self._process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise SessionEndedError(f"toolgate did not start: {error}") from error
        self.hello: Future[Hello] = Future()
        # Marked as running, it cannot be cancelled by one of the tasks that wait for it.
        self.hello.set_running_or_notify_cancel()
        self.unclaimed: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        """The messages that no call waits for, which are those of background jobs; then `None`."""
        self._lock = threading.Condition()
        self._calls: dict[str, Call] = {}
        self._end: str | None = None
        self._last_words: deque[str] = deque(maxlen=20)
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._listener = start(self._listen, self._process.stderr)
        self._reader = start(self._read, self._process.stdout)
        start(self._write, self._process.stdin)
        self.send({"type": "hello"})

    def send(self, message: Message) -> None:
        self._lines.put(encode(message))

    @contextmanager
    def open(self, request: Message, call: Call) -> Iterator[None]:
        """Sends a request. If the block ends with an exception, the call is cancelled."""
        id, line = request["id"], encode(request)
        with self._lock:
            # A call that was given up keeps its id for the moment that it takes to end.
            self._lock.wait_for(lambda: self._calls.get(id, call).deliver, CLOSE_TIMEOUT)
            if self._end is not None:
                raise SessionEndedError(self._end)
            if self._calls.setdefault(id, call) is not call:
                raise ValueError(f"a call with the id {id!r} is still open")
        try:
            self._lines.put(line)
            yield
        except BaseException:
            with self._lock:
                call.deliver = None
                if self._calls.get(id) is call:
                    self.send({"type": "cancel", "id": id})
                # A request that was left unanswered would take the answer to a later one with its id.
                for _ in range(call.asked - call.answered):
                    self.send(denial(id, "The call was given up."))
            raise

    def close(self) -> None:
        """Ends the input, at which toolgate ends its calls and exits."""
        with self._lock:
            self._end = self._end or "the session is closed"
        self._lines.put(None)
        try:
            self._process.wait(CLOSE_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _write(self, stdin: IO[bytes]) -> None:
        # If toolgate has gone, the reader says why.
        with suppress(OSError), stdin:
            for line in iter(self._lines.get, None):
                stdin.write(line)
                stdin.flush()

    def _listen(self, stderr: IO[bytes]) -> None:
        with stderr:
            for line in stderr:
                self._last_words.append(line.decode(errors="replace").rstrip())
                # Before that, it is likely to be why toolgate will not start, and to be raised.
                if self.hello.done():
                    log.warning("%s", self._last_words[-1])

    def _read(self, stdout: IO[bytes]) -> None:
        cause = None
        with stdout:
            try:
                for line in stdout:
                    # A process that is killed may leave half a line.
                    if line.endswith(b"\n"):
                        self._route(json.loads(line))
            except Exception as error:  # noqa: BLE001
                cause = f"the session with toolgate broke: {error}"
                self._process.terminate()
        status = self._process.wait()
        self._listener.join()
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        with self._lock:
            self._end = self._end or cause or "\n".join([f"toolgate {how}", *self._last_words])
            for call in self._calls.values():
                if call.deliver:
                    call.deliver(SessionEndedError(self._end))
            self._calls.clear()
            self._lock.notify_all()
        if not self.hello.done():
            self.hello.set_exception(SessionEndedError(self._end))
        self._lines.put(None)
        self.unclaimed.put(None)

    def _route(self, message: Message) -> None:
        kind, id = message["type"], str(message.get("tool_use_id", message.get("id", "")))
        if kind == "hello":
            return self._greeted(cast(Hello, message))
        if kind == "error" and not id:
            raise ToolgateError(message["message"])
        with self._lock:
            call = self._calls.get(id)
            if kind in ANSWERS:
                self._calls.pop(id, None)
                self._lock.notify_all()
            if call is None:
                self.unclaimed.put(message)
            elif call.deliver is None:
                if kind in REQUESTS:
                    self.send(denial(id, "The call was given up."))
            elif kind == "error":
                call.deliver(ToolgateError(message["message"]))
            elif kind == "rerun":
                call.deliver(Output("rerun", b""))
            elif kind == "output":
                data = message["text"].encode() if "text" in message else base64.b64decode(message["base64"])
                call.output_received += len(data)
                if call.output_received - call.output_released <= call.max_output:
                    call.deliver(Output(message["channel"], data))
                else:
                    call.deliver(OutputLimitError(call.max_output))
                    call.deliver = None
                    self.send({"type": "cancel", "id": id})
            else:
                call.asked += kind in REQUESTS
                call.deliver(message)

    def _greeted(self, hello: Hello) -> None:
        if hello["version"] != PROTOCOL_VERSION:
            raise ToolgateError(
                f"it speaks version {hello['version']} of the protocol, not {PROTOCOL_VERSION}"
            )
        for warning in list(self._last_words):
            log.warning("%s", warning)
        self.hello.set_result(hello)


def encode(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def start(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="toolgate", daemon=True)
    thread.start()
    return thread
