"""The conformance suite that Pydantic AI publishes."""

import asyncio
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from pydantic_ai.workspaces import WorkspaceBackend, WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from toolgate import Toolgate
from toolgate.pydantic_ai import ToolgateBackend


class TestPydanticAI(WorkspaceBackendSuite):
    @pytest.fixture
    def sessions(self, gate: Toolgate, work: Path) -> dict[str, Toolgate]:
        """By workspace."""
        return {str(work): gate}

    @pytest.fixture
    def backend(self, gate: Toolgate) -> WorkspaceBackend:
        return ToolgateBackend(gate)

    @pytest.fixture
    def fresh_backend(
        self, sessions: dict[str, Toolgate], work: Path
    ) -> Iterator[Callable[[], WorkspaceBackend]]:
        def fresh() -> WorkspaceBackend:
            folder = tempfile.mkdtemp(dir=work.parent)
            sessions[folder] = stack.enter_context(Toolgate(folder, default="allow"))
            return ToolgateBackend(sessions[folder])

        with ExitStack() as stack:
            yield fresh

    @pytest.fixture
    def attach_backend(self, sessions: dict[str, Toolgate]) -> Callable[[WorkspaceRef], WorkspaceBackend]:
        return lambda ref: ToolgateBackend(sessions[ref.id], ref)

    @pytest.fixture
    def destroy_environment(self) -> Callable[[WorkspaceBackend], Awaitable[None]]:
        async def destroy(backend: WorkspaceBackend) -> None:
            await asyncio.to_thread(shutil.rmtree, await backend.working_dir())

        return destroy
