"""Runs the checks in each `checks_*.py`. Started by `run`, which installs and isolates the clients."""

import importlib
import socket
import sys
import tempfile
import traceback
from pathlib import Path

from world import CHECKS, World


def main(toolgate: str, tools: str, word: str) -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("These checks need a network namespace with only loopback. Start them with `run`.")
    for file in sorted(Path(__file__).parent.glob("checks_*.py")):
        importlib.import_module(file.stem)
    failures = 0
    for name in (name for name in CHECKS if word in name):
        # Not under /tmp, where sandboxes may make entries of their own.
        with tempfile.TemporaryDirectory(
            prefix="toolgate-", dir="/var/tmp", ignore_cleanup_errors=True
        ) as root:
            try:
                CHECKS[name](World(Path(root).resolve(), toolgate, Path(tools)))
                print(f"ok    {name}", flush=True)
            except Exception:  # noqa: BLE001 - any failure is reported, and the other checks still run
                failures += 1
                print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
