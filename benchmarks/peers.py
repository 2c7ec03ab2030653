"""Each peer runs from a virtual environment of its own, so that none of them bends another's versions."""

import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path


def environment(name: str, *requirements: str) -> Path:
    """The `bin` folder of an environment with these packages, made on first use."""
    folder = user_cache_path("abrun") / "peers" / name
    installed = folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing {', '.join(requirements)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run(
            [folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], check=True
        )
        installed.write_text(wanted)
    return folder / "bin"
