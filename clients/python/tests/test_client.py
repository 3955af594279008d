"""The session, against the real program. Most cases run both blocking and async."""

import asyncio
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import time
import typing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from conftest import SECRET

import toolgate
from toolgate import ApprovalRequest, Output, OutputLimitError, SessionEndedError, Toolgate, ToolgateError

PATIENCE = 90
ENDLESS = "echo $$ >pid; echo begun; exec sleep 900"
Do = Callable[..., Any]


@pytest.fixture(params=["blocking", "async"])
def do(request: pytest.FixtureRequest) -> Do:
    """Calls the named method of a session, in one form or the other."""
    if request.param == "blocking":
        return lambda gate, name, *args, **kwargs: getattr(gate, name)(*args, **kwargs)
    return lambda gate, name, *args, **kwargs: asyncio.run(getattr(gate, f"a{name}")(*args, **kwargs))


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended() -> bool:
    """Whether the process that `ENDLESS` started has."""
    return not Path("/proc", Path("pid").read_text().strip()).exists()


def fail(_: object) -> bool:
    raise KeyError("from a callback")


def test_the_types_have_the_fields_of_the_schema() -> None:
    schema = json.loads((Path(__file__).parents[3] / "docs/exec-v1.schema.json").read_text())["$defs"]
    shared = [name for name in toolgate.__all__ if name in schema]
    assert len(shared) == 9
    for name in shared:
        kind = getattr(toolgate, name)
        assert set(typing.get_type_hints(kind)) == set(schema[name]["properties"]) - {"type"}, name
        assert kind.__required_keys__ == set(schema[name].get("required", [])) - {"type"}, name


def test_a_listed_tool_can_be_called_and_a_denial_is_a_result(work: Path, do: Do) -> None:
    with Toolgate(tools=["Read", "Write"]) as gate:
        assert [tool["name"] for tool in do(gate, "tools")] == ["Read", "Write"]
        result = do(gate, "call", "Write", {"file_path": "new", "content": "x"}, id="toolu_1")
    assert result.is_error
    assert result.meta["decision"] == "deny"
    assert result.to_block()["tool_use_id"] == "toolu_1"
    assert not (work / "new").exists()


def test_bytes_go_in_and_come_out_whole(gate: Toolgate, do: Do) -> None:
    data = bytes(range(256)) * 8000
    done = do(gate, "run", "cat; printf '\\377\u2028' >&2; exit 3", stdin=data)
    assert (done.stdout == data, done.stderr, done.exit_code) == (True, b"\xff\xe2\x80\xa8", 3)


def test_output_is_streamed_and_redacted(gate: Toolgate, work: Path, do: Do) -> None:
    (work / "copy").write_text(f"{SECRET}\n")
    pieces: list[str] = []

    def show(piece: Output) -> None:
        pieces.append(piece.text)
        (work / "go").touch()

    line = "cat copy; until [ -e go ]; do sleep 0.05; done; echo two"
    result = do(gate, "call", "Bash", {"command": line}, on_output=show)
    assert result.text.startswith("".join(pieces))
    assert pieces[-1] == "two\n"
    assert SECRET not in result.text


def test_a_timeout_and_a_cancel_keep_the_output_so_far(gate: Toolgate, do: Do) -> None:
    done = do(gate, "run", "sleep 900", timeout=0.1)
    assert (done.exit_code, done.meta["timed_out"]) == (None, True)
    done = do(gate, "run", ENDLESS, id="slow", on_output=lambda _: gate.cancel("slow"))
    assert (done.exit_code, done.stdout, has_ended()) == (None, b"begun\n", True)


def test_endless_output_is_ended_but_streaming_has_no_limit(work: Path, do: Do) -> None:
    with Toolgate(default="allow", max_output=1 << 20) as gate:
        with pytest.raises(OutputLimitError) as raised:
            do(gate, "run", "echo $$ >pid; exec yes")
        assert raised.value.stdout.startswith(b"y\ny\n")
        until(has_ended)
        # Each piece is written only when the one before it has been seen.
        line = (
            "for n in 1 2 3; do yes | head -c 600000; echo end; until rm go 2>&-; do sleep 0.02; done; done"
        )
        result = do(
            gate,
            "call",
            "Bash",
            {"command": line},
            on_output=lambda it: b"end" in it.data and (work / "go").touch(),
        )
        assert not result.is_error


@pytest.mark.parametrize("is_coroutine", [False, True])
def test_the_approver_decides_and_a_trials_output_is_not_repeated(
    work: Path, do: Do, is_coroutine: bool
) -> None:
    def approve(request: ApprovalRequest) -> Any:
        return "yes" in request["input"]["command"] or {"allow": False, "reason": "not today"}

    async def approve_later(request: ApprovalRequest) -> Any:
        await asyncio.sleep(0)
        return approve(request)

    with Toolgate(approver=approve_later if is_coroutine else approve) as gate:
        assert do(gate, "run", "echo once; touch yes").stdout == b"once\n"
        assert "not today" in do(gate, "run", "touch no").remarks
    assert [(work / name).exists() for name in ("yes", "no")] == [True, False]


@pytest.mark.parametrize(("approver", "error"), [(fail, KeyError), (lambda _: "no", TypeError)])
def test_an_approver_that_fails_denies(work: Path, do: Do, approver: Any, error: type[Exception]) -> None:
    with Toolgate(approver=approver) as gate:
        with pytest.raises(error):
            do(gate, "call", "Write", {"file_path": "new", "content": "x"})
        assert do(gate, "call", "Bash", {"command": "ls new"}).meta["exit_code"] == 2


def test_a_call_that_was_given_up_can_be_made_again_at_once(work: Path, do: Do) -> None:
    approvers = iter([fail, lambda _: True])
    with Toolgate(approver=lambda request: next(approvers)(request)) as gate:
        with pytest.raises(KeyError):
            do(gate, "run", "touch new", id="same")
        assert do(gate, "run", "touch new", id="same").exit_code == 0


def test_a_question_reaches_the_answerer(work: Path, do: Do) -> None:
    question = {"question": "Which?", "header": "h", "options": [{"label": "a"}, {"label": "b"}]}
    with Toolgate(answerer=lambda questions: {questions[0]["question"]: "b"}) as gate:
        assert "Which? b" in do(gate, "call", "AskUserQuestion", {"questions": [question]}).text


def test_a_background_jobs_requests_and_news_are_heard(work: Path) -> None:
    news: queue.SimpleQueue[toolgate.Notification] = queue.SimpleQueue()
    with Toolgate(approver=lambda _: True, on_notification=news.put) as gate:
        line = "until [ -e go ]; do sleep 0.05; done; touch new"
        task = gate.call("Bash", {"command": line, "run_in_background": True}).meta["task_id"]
        (work / "go").touch()
        assert news.get(timeout=PATIENCE)["task_id"] == task
    assert (work / "new").exists()


def test_an_exception_in_on_output_ends_the_command(gate: Toolgate, do: Do) -> None:
    with pytest.raises(KeyError):
        do(gate, "run", ENDLESS, on_output=fail)
    until(has_ended)


def test_input_that_toolgate_cannot_read_fails_that_call_alone(gate: Toolgate, do: Do) -> None:
    with pytest.raises(ToolgateError, match="`name`"):
        do(gate, "call", 5, {})
    assert "100000 values" in do(gate, "call", "Bash", {"command": "true", "x": [0] * 100_000}).text
    assert do(gate, "run", "true").exit_code == 0


def test_threads_and_tasks_each_get_their_own_results(gate: Toolgate) -> None:
    lines, expected = [f"echo {n}" for n in range(20)], [b"%d\n" % n for n in range(20)]
    with ThreadPoolExecutor(8) as threads:
        assert [done.stdout for done in threads.map(gate.run, lines)] == expected

    async def together() -> list[bytes]:
        return [done.stdout for done in await asyncio.gather(*map(gate.arun, lines))]

    assert asyncio.run(together()) == expected


def test_cancelling_a_task_ends_its_command(gate: Toolgate) -> None:
    async def cancelled() -> None:
        task = asyncio.ensure_future(gate.arun(ENDLESS, on_output=lambda _: task.cancel()))
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    until(has_ended)


def test_a_session_that_cannot_start_says_why(work: Path, do: Do) -> None:
    (work / "policy").write_text("alow Bash")
    with pytest.raises(SessionEndedError, match=r"(?s)status 125.*alow"):
        do(Toolgate(policy="policy"), "run", "true")
    with pytest.raises(SessionEndedError, match="did not start"):
        Toolgate(binary="./missing")


def test_toolgates_warnings_are_logged(work: Path, caplog: pytest.LogCaptureFixture) -> None:
    (work.parent / ".config/toolgate").mkdir(parents=True)
    (work.parent / ".config/toolgate/config.toml").write_text("[mcp_servers.broken]\ncommand = 'false'")
    with caplog.at_level(logging.WARNING, "toolgate"), Toolgate():
        until(lambda: "`broken` is left out" in caplog.text)


def test_the_death_of_toolgate_fails_open_and_later_calls(gate: Toolgate, do: Do) -> None:
    with pytest.raises(SessionEndedError, match="signal 9"):
        do(gate, "run", ENDLESS, on_output=lambda _: gate._connection._process.kill())
    with pytest.raises(SessionEndedError):
        do(gate, "tools")
    until(has_ended)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_ends_the_call_and_the_programs_death_ends_everything(work: Path, number: int) -> None:
    script = f"""if True:
        import signal, toolgate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate = toolgate.Toolgate(default="allow")
        try:
            gate.run({ENDLESS!r}, on_output=lambda piece: print(piece.text, end="", flush=True))
        except KeyboardInterrupt:
            print(gate.call("Bash", {{"command": "echo still here"}}).text, end="")
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, process_group=0) as program:
        assert program.stdout
        assert program.stdout.readline() == b"begun\n"
        os.killpg(program.pid, number)
        assert program.stdout.read() == (b"still here\n" if number == signal.SIGINT else b"")
    until(has_ended)
