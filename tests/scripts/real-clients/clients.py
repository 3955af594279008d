"""How to start each real client against a scripted model, with none of its own prompts in the way."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

KEY = "dummy-key-7be04d"


@dataclass
class Start:
    argv: list[str]
    env: dict[str, str]


def program(tools: Path, pattern: str) -> str:
    return str(next(tools.glob(f"node_modules/{pattern}")))


def write_once(path: Path, text: str) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def claude(tools: Path, url: str, home: Path, work: Path) -> Start:
    env = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_TMPDIR": str(home),
    }
    return Start([program(tools, "@anthropic-ai/claude-code-linux-*/claude"), "-p", "Go."], env)


def codex(tools: Path, url: str, home: Path, work: Path) -> Start:
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(
        'model = "gpt-5.5"\nmodel_provider = "scripted"\n'
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}"\nenv_key = "OPENAI_API_KEY"\n'
        f'[projects."{work}"]\ntrust_level = "trusted"\n',
    )
    # The first flag stands for the user's visit to /hooks.
    flags = ["--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]
    argv = [program(tools, "@openai/codex-linux-*/vendor/*/*/codex"), "exec", *flags, "Go."]
    return Start(argv, {"OPENAI_API_KEY": KEY})


def gemini(tools: Path, url: str, home: Path, work: Path) -> Start:
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    write_once(file := home / ".gemini/settings.json", "{}")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    write_once(home / ".gemini/trustedFolders.json", json.dumps({str(work): "TRUST_FOLDER"}))
    argv = [program(tools, "@google/gemini-cli/bundle/gemini.js"), "--yolo", "-m", "gemini-2.5-pro"]
    return Start([*argv, "-p", "Go."], {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY})


def opencode(tools: Path, url: str, home: Path, work: Path) -> Start:
    config = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}
    env = {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"model": "anthropic/claude-sonnet-4-5"}),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "ANTHROPIC_API_KEY": KEY,
        # It tries to install a package into each folder of settings, and waits for that.
        "npm_config_offline": "true",
    }
    return Start([program(tools, "opencode-linux-*[0-9]/bin/opencode"), "run", "Go."], env)


def copilot(tools: Path, url: str, home: Path, work: Path) -> Start:
    env = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": KEY,
        "COPILOT_MODEL": "claude-sonnet-4.5",
    }
    write_once(home / ".copilot/config.json", json.dumps({"trustedFolders": [str(work)]}))
    return Start([program(tools, "@github/copilot-linux-*/copilot"), "--allow-all", "-p", "Go."], env)


CLIENTS: dict[str, Callable[[Path, str, Path, Path], Start]] = {
    client.__name__: client for client in (claude, codex, gemini, opencode, copilot)
}
