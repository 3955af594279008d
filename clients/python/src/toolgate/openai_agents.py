"""toolgate as the shell of the OpenAI Agents SDK: `Agent(name=…, tools=[shell_tool(gate)])`."""

from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult, ShellTool

from . import _shell
from ._client import StrPath, Toolgate
from ._types import OutputLimitError

__all__ = ["ToolgateExecutor", "shell_tool"]


class ToolgateExecutor:
    """An executor for `ShellTool`, whose commands go through `gate` one after another.

    Where the model names no limit, a command gets `timeout` seconds, and a call `max_chars` of output.
    """

    def __init__(self, gate: Toolgate, *, timeout: float = 120, max_chars: int = 30_000) -> None:
        self._gate, self._timeout, self._max_chars = gate, timeout, max_chars

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action, outputs = request.data.action, list[ShellCommandOutput]()
        timeout = action.timeout_ms / 1000 if action.timeout_ms else self._timeout
        # The SDK cuts from the end, which is where the errors and toolgate's remarks are.
        share = (action.max_output_length or self._max_chars) // max(len(action.commands), 1)
        for number, command in enumerate(action.commands, 1):
            id = f"{request.data.call_id}.{number}"
            try:
                done = await self._gate.arun(command, timeout=timeout, linger=True, id=id)
            except OutputLimitError as error:
                stdout, stderr = _shell.text(error.stdout), _shell.text(error.stderr, str(error))
                outcome = ShellCallOutcome("exit", 137)
            else:
                stdout, stderr = _shell.text(done.stdout), _shell.text(done.stderr, done.remarks)
                timed_out = done.meta["timed_out"]
                outcome = (
                    ShellCallOutcome("timeout")
                    if timed_out
                    else ShellCallOutcome("exit", _shell.status(done))
                )
            stderr = _ends(stderr, max(share // 2, share - len(stdout)))
            outputs.append(ShellCommandOutput(_ends(stdout, share - len(stderr)), stderr, outcome, command))
            if outcome.type == "timeout":
                break
        return ShellResult(outputs)


def shell_tool(gate: Toolgate | StrPath) -> ShellTool:
    """A `ShellTool` whose commands go through `gate`, a session or a folder."""
    return ShellTool(executor=ToolgateExecutor(_shell.session(gate)))


def _ends(text: str, most: int) -> str:
    """The text, less its middle if it is longer than `most`."""
    if len(text) <= most:
        return text
    gap = f"\n[The middle of {len(text)} characters is left out.]\n"
    each = max(most - len(gap), 0) // 2
    return text[:each] + gap + text[len(text) - each :]
