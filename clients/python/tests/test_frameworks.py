"""The README's examples for the frameworks, each in the real agent loop with a scripted model."""

import asyncio
import re
from pathlib import Path
from typing import Any

import agents
import pytest
from conftest import SECRET
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openai.types.responses import ResponseFunctionShellToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai import RunContext
from pydantic_ai.models.test import TestModel
from pydantic_ai.workspaces import Workspace, WorkspaceRef, WorkspaceUnavailableError

from toolgate import Toolgate
from toolgate.deepagents import ToolgateSandbox
from toolgate.pydantic_ai import ToolgateBackend

README = (Path(__file__).parents[1] / "README.md").read_text()
LINE = "touch made; cat ~/.ssh/id_ed25519"


def agent_in_readme(adapter: str, model: object) -> Any:
    [example] = [
        it for it in re.findall(r"```python\n(.*?)```", README, re.DOTALL) if f"toolgate.{adapter}" in it
    ]
    names = {"model": model}
    exec(example, names)  # noqa: S102
    return names["agent"]


def assert_confined(told: str) -> None:
    """`told` is what the model heard of `LINE`."""
    assert Path("made").exists()
    assert "The sandbox `workspace` refused" in told
    assert SECRET not in told


def test_deepagents(work: Path) -> None:
    class Model(GenericFakeChatModel):
        def bind_tools(self, *_: object, **__: object) -> Any:
            return self

    call = {"name": "execute", "args": {"command": LINE}, "id": "1"}
    model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
    said = agent_in_readme("deepagents", model).invoke({"messages": [("user", "go")]})
    assert_confined(said["messages"][-2].content)


def test_a_policy_decides_for_an_adapter_that_is_given_a_folder(work: Path) -> None:
    (work.parent / ".config/toolgate").mkdir(parents=True)
    (work.parent / ".config/toolgate/policy").write_text('allow Bash "mkdir *"\n')
    sandbox = ToolgateSandbox(work)
    assert [sandbox.execute(line).exit_code for line in ("mkdir a", "touch b")] == [0, 126]


def test_deepagents_file_tools_meet_the_protections(gate: Toolgate, work: Path) -> None:
    sandbox = ToolgateSandbox(gate)
    (work / ".envrc").write_text("old")
    stand_in = sandbox.read(f"{work}/.env").file_data["content"]
    assert "API_TOKEN=" in stand_in
    assert SECRET not in stand_in
    assert "held" in sandbox.write(f"{work}/.envrc", "new").error
    assert "held" in sandbox.edit(f"{work}/.envrc", "old", "new").error
    assert "held" in sandbox.delete(f"{work}/.envrc").error
    assert (work / ".envrc").read_text() == "old"
    assert "refused" in sandbox.download_files([f"{work.parent}/.ssh/id_ed25519"])[0].error
    assert sandbox.execute("sleep 900", timeout=1).exit_code == 124


def test_pydantic_ai(work: Path) -> None:
    agent = agent_in_readme("pydantic_ai", TestModel())

    @agent.tool
    async def shell(ctx: RunContext[None]) -> str:
        return (await ctx.workspace.run(LINE, shell=True)).stderr

    assert_confined(asyncio.run(agent.run("go")).output)


@pytest.mark.anyio
async def test_pydantic_ais_file_operations_meet_the_protections(gate: Toolgate, work: Path) -> None:
    files = Workspace(ToolgateBackend(gate))
    await files.write_bytes("it's binary", b"\0content-for-no-log\xff")
    assert await files.read_bytes("it's binary") == b"\0content-for-no-log\xff"
    assert SECRET not in await files.read_text(".env")
    for refused in (
        files.write_text(".envrc", "x"),
        files.remove(".env"),
        files.read_text("../.ssh/id_ed25519"),
    ):
        with pytest.raises(PermissionError, match=r"held|refused"):
            await refused
    with pytest.raises(WorkspaceUnavailableError):
        await ToolgateBackend(gate, WorkspaceRef(provider="toolgate", id=str(work.parent))).working_dir()


@pytest.mark.anyio
async def test_a_denied_command_is_never_taken_for_a_success(work: Path) -> None:
    async with Toolgate(default="deny") as gate:
        files, sandbox = Workspace(ToolgateBackend(gate)), ToolgateSandbox(gate)
        assert (await files.run(["touch", "new"])).exit_code == 126
        with pytest.raises(PermissionError, match="Denied"):
            await files.make_dir("new")
        assert (await sandbox.aexecute("touch new")).exit_code == 126
        assert "Denied" in (await sandbox.awrite(f"{work}/new", "x")).error


@pytest.mark.anyio
async def test_rules_see_a_command_that_starts_in_another_folder(work: Path) -> None:
    (work / "policy").write_text('default allow\ndeny Bash "git push *"')
    (work / "inner").mkdir()
    async with Toolgate(policy="policy") as gate:
        files = Workspace(ToolgateBackend(gate))
        assert (await files.run(["pwd"], cwd="inner")).stdout == f"{work}/inner\n"
        assert (await files.run(["git", "push"], cwd="inner")).exit_code == 126


def test_openai_agents(work: Path) -> None:
    action = {"commands": [f"seq 99999; {LINE}"]}
    call = ResponseFunctionShellToolCall(
        type="shell_call", id="1", call_id="1", status="completed", action=action
    )
    text = ResponseOutputText(type="output_text", text="done", annotations=[])
    end = ResponseOutputMessage(type="message", id="2", role="assistant", status="completed", content=[text])
    replies, heard = iter([call, end]), []

    class Model(agents.Model):
        async def get_response(self, *_: object, **request: Any) -> agents.ModelResponse:
            heard.append(request["input"][-1])
            return agents.ModelResponse([next(replies)], agents.Usage(), None)

        def stream_response(self, *_: object, **__: object) -> Any:
            raise NotImplementedError

    agents.set_tracing_disabled(True)
    asyncio.run(agents.Runner.run(agent_in_readme("openai_agents", Model()), "go"))
    [output] = heard[-1]["output"]
    assert_confined(output["stderr"])
    assert output["outcome"] == {"type": "exit", "exit_code": 1}
    assert len(output["stdout"]) <= 30_000
    assert output["stdout"].endswith("\n99999\n")
