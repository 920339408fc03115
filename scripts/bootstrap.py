"""Set up `.venv` if needed, then run something in it. Needs only Python.

python scripts/bootstrap.py demo    any other octdl command works too
python scripts/bootstrap.py test    further arguments go to pytest
python scripts/bootstrap.py lint    ruff and mypy
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str, cwd: "Path | None" = ROOT) -> None:
    status = subprocess.call([str(PYTHON), "-m", *arguments], cwd=cwd)
    if status:
        sys.exit(status)


def install() -> None:
    """Install the checkout, unless that was done for this very `pyproject.toml`."""
    stamp = ENVIRONMENT / "installed.sha256"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit(f"octdl needs Python 3.11 to 3.13; this is {sys.version.split()[0]}.")
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run("pip", "install", "--quiet", "--editable", ".[dev]")
    stamp.write_text(wanted)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    install()
    if command == "test":
        run("pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *arguments)
    elif command == "lint":
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy")
    else:
        run("octdl", command, *arguments, cwd=None)


if __name__ == "__main__":
    main()
