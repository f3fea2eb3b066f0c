import sys
from pathlib import Path

for folder in ("deployment", "push"):
    sys.path.append(str(Path(__file__).resolve().parents[1] / folder))
