"""Policies that ship with abrun. They declare the effects of well-known tools, and deny nothing."""

from functools import cache
from pathlib import Path

from abrun.errors import UsageError, nearest
from abrun.tools.policy import Policy

PRESETS = ("claude-code", "codex", "gemini-cli", "tau-airline", "tau-retail", "tau-telecom")


@cache
def preset(name: str) -> Policy:
    return Policy.load(Path(__file__).with_name(f"{name}.toml"))


def load_policy(name_or_path: str | Path) -> Policy:
    """What `--policy` means: a file, or else a preset's name."""
    path, name = Path(name_or_path), str(name_or_path).lower()
    if name in PRESETS and not path.is_file():
        return preset(name)
    if not path.exists() and not path.suffix:
        raise UsageError(f"'{name_or_path}' is neither a policy file nor a preset. {nearest(name, PRESETS)}")
    return Policy.load(path)
