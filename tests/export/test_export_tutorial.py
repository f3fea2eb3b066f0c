"""The commands of the tutorial from a CSV file to llama.cpp, with a tiny model for the hub's."""

import os
import re

from exporting import SMOLLM, trainctl, write_json
from harness import DATA, ROOT, run, tool


def train_stand_in(folder):
    """A chat model that knows the teams, as a tiny one could not learn them from an adapter."""
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    spec = {
        "model": {
            "config": {"model_type": "llama", "num_attention_heads": 4, **shape},
            "add_tokens": ["<|im_start|>", "<|im_end|>"],
        },
        "data": {"train": [{"path": str(DATA / "tickets_train.csv"), "template": "chatml"}]},
        "trainer": {"learning_rate": 3e-3, "batch_size": 4, "train_steps": 60},
    }
    write_json(folder / "base.json", spec)
    trainctl("run", folder / "base.json", "--output-dir", folder / "base")
    return folder / "base/model"


def test_the_tutorial_ends_with_an_answer_in_llama_cpp(tmp_path):
    page = (ROOT / "docs/tutorial-llama-cpp.md").read_text()
    # A folder wins over the hub model of the same name, so the commands run as they are written.
    (tmp_path / SMOLLM).parent.mkdir()
    (tmp_path / SMOLLM).symlink_to(train_stand_in(tmp_path))
    for name in ["bin", "examples"]:
        (tmp_path / name).symlink_to(ROOT / name)
    environment = os.environ | {
        "PATH": f"{os.environ['PATH']}:{tool('llama-cli', 'llama').parent}",
        "HF_HUB_OFFLINE": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    options = {"cwd": tmp_path, "env": environment, "input": "", "errors": "replace"}
    blocks = re.findall("```sh\n(.*?)```", page, re.DOTALL)
    printed = {block: run("bash", "-eux", "-c", block, **options).stdout for block in blocks}

    def output_of(command):
        (text,) = [text for block, text in printed.items() if command in block]
        return text

    assert "runs/tickets" in output_of("trainctl evaluate")
    assert "| `tickets_train` | `tickets_train.csv` | Training | 200 |" in output_of("gguf.md")
    answer = output_of("trainctl generate").strip()
    assert answer in ("billing", "shipping", "returns", "account")
    # A spinner precedes the answer, and the timings follow it if the turn ends there.
    assert re.search(rf"[\n\x08]{answer}\s+\[ Prompt:", output_of("llama-cli"))
    assert (tmp_path / "runs/tickets-hf/model.safetensors").exists()
