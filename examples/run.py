"""Install skdimred into .venv, then run its demo, tests or docs. Needs only Python.

python examples/run.py demo [options]    any other command of ``skdimred`` works too
python examples/run.py test [options]    options go to pytest
python examples/run.py docs [options]    builds docs/_build/html; options go to Sphinx
"""

# Any Python may start this script, so it uses no recent syntax.
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
VENV = Path(os.environ.get("SKDIMRED_VENV", ROOT / ".venv")).resolve()
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def has_required_version(*interpreter):
    """Return whether the command ``interpreter`` starts the Python of .python-version."""
    try:
        result = subprocess.run([*interpreter, "--version"], capture_output=True, text=True)
    except OSError:
        return False
    return result.stdout.startswith(f"Python {VERSION}.")


def create_venv():
    """Create the virtual environment, replacing one that another Python created."""
    candidates = [sys.executable], [f"python{VERSION}"], ["py", f"-{VERSION}"]
    interpreter = next((command for command in candidates if has_required_version(*command)), None)
    if interpreter is None:
        sys.exit(f"Install Python {VERSION}, as python{VERSION} on PATH: skdimred requires it.")
    # --clear empties the directory, so it must be known to be a virtual environment.
    clear = ["--clear"] if (VENV / "pyvenv.cfg").exists() else []
    if subprocess.call([*interpreter, "-m", "venv", *clear, VENV]):
        sys.exit(f"Python {VERSION} could not create {VENV}: see its message above.")


def install_project(extras):
    """Install the project, unless that was done since setup.cfg last changed."""
    if not has_required_version(PYTHON):
        create_venv()
    stamp, expected = VENV / f"installed{extras}", (ROOT / "setup.cfg").read_bytes()
    if stamp.exists() and stamp.read_bytes() == expected:
        return
    print(f"Installing skdimred into {VENV}. This takes a few minutes, once.", flush=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}{extras}"]):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_bytes(expected)


def main(command, *options):
    if command == "test":
        install_project("[test]")
        # Small fits gain more from a second process than from a second thread.
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        pytest = [PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=loadfile"]
        return subprocess.call([*pytest, *options], cwd=ROOT, env={**os.environ, **threads})
    if command == "docs":
        install_project("[docs]")
        sphinx = [PYTHON, "-m", "sphinx", "--fail-on-warning", "docs", "docs/_build/html"]
        return subprocess.call([*sphinx, *options], cwd=ROOT)
    install_project("")
    return subprocess.call([PYTHON, "-m", "skdimred", command, *options])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
