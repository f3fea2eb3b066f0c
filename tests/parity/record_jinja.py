"""Records what Transformers' Jinja gives for small templates, for worker/jinja's tests.

`make record` runs it. A template that Jinja refuses is recorded as null.
"""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

TESTDATA = Path(__file__).resolve().parents[2] / "worker/jinja/testdata"
VARIABLES = {
    "s": ' Größe\u00a0ß, it\'s\t"x" 🙂\n',
    "n": 7,
    "l": [3, 1, 2],
    "d": {"b": 1, "A": [1.0, None, True], "items": "key", "pop": "hidden", "é": {}},
    "m": [
        {"role": "user", "content": "Hi", "n": {"k": 2}},
        {"role": "assistant", "content": "Yo", "n": {"k": 1}},
        {"role": "User", "content": ""},
    ],
}


def render(source: str) -> str | None:
    try:
        return _compile_jinja_template(source).render(**VARIABLES)
    except Exception:
        return None


def main() -> None:
    # Each line is a template, in which ¶ stands for a line end.
    lines = (TESTDATA / "templates.txt").read_text().splitlines()
    sources = [line.replace("¶", "\n") for line in lines if line]
    recorded = {
        "variables": json.dumps(VARIABLES),
        "outputs": {source: render(source) for source in sources},
    }
    (TESTDATA / "expected.json").write_text(json.dumps(recorded, indent=0) + "\n")


if __name__ == "__main__":
    main()
