"""The kit's script. It needs NumPy, ml_dtypes and torch, and imports tensorc from its wheel."""

import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
sys.path[:0] = map(str, FOLDER.glob("tensorc-*.whl"))

if __name__ == "__main__":
    from gpu_kit.supervisor import main

    sys.exit(main(FOLDER))
