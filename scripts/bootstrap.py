"""Set up `.venv` if needed, then run something in it. Needs only Python.

python scripts/bootstrap.py demo    any other octdl command works too
python scripts/bootstrap.py test    further arguments go to pytest
python scripts/bootstrap.py lint    ruff and mypy
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str, cwd: "Path | None" = ROOT) -> None:
    status = subprocess.call([str(PYTHON), "-m", *arguments], cwd=cwd)
    if status:
        sys.exit(status)


def pinned_python() -> list[str]:
    """Return the command for the Python of `.python-version`, which need not be this one."""
    if sys.version.startswith(f"{VERSION}."):
        return [sys.executable]
    for command in ([f"python{VERSION}"], ["py", f"-{VERSION}"]):  # the second is Windows's
        if shutil.which(command[0]):
            return command
    sys.exit(f"Install Python {VERSION}, the latest for which all of octdl's libraries are built.")


def install() -> None:
    """Install the checkout, unless that was done for this Python and this `pyproject.toml`."""
    stamp = ENVIRONMENT / "installed.sha256"
    recipe = (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT) + VERSION.encode()
    wanted = hashlib.sha256(recipe).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    python = pinned_python()
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    if subprocess.call([*python, "-m", "venv", "--clear", str(ENVIRONMENT)]):
        sys.exit(f"Python {VERSION} could not make {ENVIRONMENT}.")
    run("pip", "install", "--quiet", "--editable", ".[dev]")
    stamp.write_text(wanted)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    install()
    if command == "test":
        by_file = "--dist=loadfile", "--no-loadscope-reorder"
        run("pytest", "--numprocesses=auto", "--maxprocesses=4", *by_file, *arguments)
    elif command == "lint":
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy")
    else:
        run("octdl", command, *arguments, cwd=None)


if __name__ == "__main__":
    main()
