"""The conformance suite that LangChain publishes for deepagents."""

import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from toolgate import Toolgate
from toolgate.deepagents import ToolgateSandbox

# The suite describes deepagents 0.6. Since 0.7, deepagents' own `BaseSandbox` overwrites files, and
# gives absolute paths from `glob`, on which its deny rules rely. The adapter follows deepagents.
OUTDATED = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


class TestDeepagents(SandboxIntegrationTests):
    @pytest.fixture
    def sandbox(self, work: Path) -> Iterator[ToolgateSandbox]:
        # The suite runs `python`, which Debian has only as `python3`.
        (work / "bin").mkdir()
        (work / "bin/python").symlink_to("/usr/bin/python3")
        env = {**os.environ, "PATH": f"/usr/bin:/bin:{work}/bin"}
        with Toolgate(work, default="allow", env=env) as gate:
            yield ToolgateSandbox(gate)

    @pytest.fixture
    def sandbox_backend(self, sandbox: ToolgateSandbox) -> ToolgateSandbox:
        """The suite's own lasts for the class, and a session here for one test."""
        return sandbox

    @pytest.fixture
    def sandbox_test_root(self, work: Path) -> str:
        return str(work / "files")

    @pytest.fixture(autouse=True)
    def _expect_outdated_to_fail(self, request: pytest.FixtureRequest) -> None:
        if request.node.name in OUTDATED and not version("deepagents").startswith("0.6."):
            request.applymarker(pytest.mark.xfail(reason="deepagents 0.7 does otherwise", strict=True))
