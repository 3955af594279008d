"""Puts toolgate's requests to the program's callbacks, each of which may be a function or a coroutine."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._connection import REQUESTS, Connection, denial, log
from ._types import Answerer, Approver, Message, Notification


@dataclass
class Callbacks:
    approver: Approver | None
    answerer: Answerer | None
    on_notification: Callable[[Notification], object] | None
    loop: asyncio.AbstractEventLoop | None = None
    """Where the latest async call was made, and so where a coroutine is at home."""

    def reply(self, request: Message) -> Message:
        callback, argument = self._callback(request)
        return reply_with(request, self._settle(callback(argument)))

    async def areply(self, request: Message) -> Message:
        callback, argument = self._callback(request)
        # A plain function may wait for a person, and must not hold up the loop meanwhile.
        answer = await asyncio.to_thread(callback, argument)
        return reply_with(request, await answer if inspect.isawaitable(answer) else answer)

    def serve_jobs(self, connection: Connection) -> None:
        """Handles the messages of background jobs. Nobody waits for those, so an exception is logged."""
        for message in iter(connection.unclaimed.get, None):
            try:
                if message["type"] in REQUESTS:
                    connection.send(self.reply(message))
                elif message["type"] == "notification" and self.on_notification:
                    self._settle(
                        self.on_notification({"task_id": message["task_id"], "text": message["text"]})
                    )
            except Exception:  # noqa: BLE001
                log.exception("a callback failed on a message of type %s", message["type"])
                if message["type"] in REQUESTS:
                    connection.send(denial(message["id"], "The approver failed."))

    def _callback(self, request: Message) -> tuple[Callable[[Any], Any], Any]:
        if request["type"] == "question":
            return self.answerer or (lambda _: {}), request["questions"]
        return self.approver or (lambda _: False), request

    def _settle(self, answer: Any) -> Any:
        if not inspect.isawaitable(answer):
            return answer

        async def awaited() -> Any:
            return await answer

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if self.loop and self.loop.is_running():
                return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()
            return asyncio.run(awaited())
        raise RuntimeError("inside an event loop, an async callback needs `acall` or `arun`")


def reply_with(request: Message, answer: object) -> Message:
    if request["type"] == "question" and isinstance(answer, Mapping):
        return {"type": "answer", "id": request["id"], "answers": dict(answer)}
    # Nothing else is taken for its truth, since the text "no" would be a yes.
    approval = {"allow": answer} if isinstance(answer, bool) else answer
    if isinstance(approval, Mapping) and isinstance(approval.get("allow"), bool):
        return {**approval, "type": "approval", "id": request["id"]}
    raise TypeError(f"{answer!r} is no answer to a message of type {request['type']}")
