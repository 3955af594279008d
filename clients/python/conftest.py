"""A scratch home and workspace for each test. The package under test is the installed one."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from toolgate import Toolgate

SECRET = "Zr6Yx1Qp9Tb4Wn7Kc2Vd"


@pytest.fixture
def work(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """The workspace, which is also the current folder."""
    # Not under /tmp, where sandboxes may make entries of their own.
    with tempfile.TemporaryDirectory(prefix="toolgate-", dir="/var/tmp") as root:
        home = Path(root).resolve()
        for folder in ("project", ".ssh", "run"):
            (home / folder).mkdir(mode=0o700)
        (home / ".ssh/id_ed25519").write_text(SECRET)
        (home / "project/.env").write_text(f"API_TOKEN={SECRET}\n")
        for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
            monkeypatch.delenv(name)
        for name, value in [("HOME", home), ("XDG_RUNTIME_DIR", home / "run"), ("PATH", "/usr/bin:/bin")]:
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(home / "project")
        yield home / "project"


@pytest.fixture
def gate(work: Path) -> Iterator[Toolgate]:
    """A session in which only the sandbox refuses anything."""
    with Toolgate(work, default="allow") as gate:
        yield gate


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
