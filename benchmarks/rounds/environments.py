"""Installs each peer in an environment of its own, once."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = {
    "fedjax": ["fedjax==0.0.17"],
    "pfl": ["torch==2.13.0", "pfl==0.6.*"],
    "flower": ["torch==2.13.0", "flwr[simulation]==1.42.*"],
}


def python_for(contender: str) -> Path:
    if contender in ("fedopt", "keras", "fedopt_torch", "torch_loop"):
        return Path(sys.executable)
    folder = ROOT / f".venv-{contender}"
    python, marker = folder / "bin" / "python", folder / "ready-for-benchmarks"
    if not marker.exists():
        print(f"Installing {contender} in {folder.name}", file=sys.stderr)
        if contender == "tff":
            commands = [["bash", str(ROOT / "requirements" / "install-tff.sh"), str(folder)]]
        else:
            install = [str(python), "-m", "pip", "install", "--quiet", *_PACKAGES[contender]]
            commands = [[sys.executable, "-m", "venv", str(folder)], install]
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
        marker.touch()
    return python
