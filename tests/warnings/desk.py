"""A folder with model-written support tickets, and tiny jobs on them."""

import json
import os

from harness import BIN, run

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
FRESH = {"config": {"model_type": "llama", "num_attention_heads": 2, **SHAPE}}
TOPICS = {"bill": "money", "login": "access", "parcel": "post", "crash": "bug"}


def tickets(first, count):
    topics = list(TOPICS.items())
    return [
        {"prompt": f"Ticket {n}: my {topics[n % 4][0]}", "response": topics[n % 4][1]}
        for n in range(first, first + count)
    ]


class Desk:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, rows, mode="w"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            if path.suffix == ".csv":
                file.write("prompt,response\n" if mode == "w" else "")
                file.writelines(f"{row['prompt']},{row['response']}\n" for row in rows)
            elif path.suffix == ".json":
                json.dump(rows, file)
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        return path

    def spec(self, train, held_out=None, **more):
        def sources(given):
            return [{"path": given} if isinstance(given, str) else given]

        spec = {
            "model": FRESH,
            "data": {"max_seq_len": 64, "packing_ratio": 1, "train": sources(train)},
            "trainer": {"learning_rate": 1e-2, "batch_size": 8, "epochs": 1},
            "resources": {"ranks": 1, "device": "cpu"},
        }
        if held_out:
            spec["data"]["eval"] = sources(held_out)
        for key, value in more.items():
            merges = key in spec and key != "model"
            spec[key] = spec[key] | value if merges else value
        spec["trainer"] = {k: v for k, v in spec["trainer"].items() if v is not None}
        path = self.folder / "job.yaml"
        path.write_text(json.dumps(spec))
        return path

    def __call__(self, *arguments, **options):
        environment = os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        return run(BIN / "trainctl", *arguments, cwd=self.folder, env=environment, **options)

    def warnings(self, *sources, **more):
        return self("validate", self.spec(*sources, **more)).stderr

    def train(self, output, *sources, **more):
        return self("run", self.spec(*sources, **more), "--output-dir", output)

    def summary(self, output):
        return json.loads((self.folder / output / "summary.json").read_text())

    def stream(self, spec, limit=2000):
        shown = self("data", "show", spec, "-o", "json", "--limit", limit)
        return [json.loads(line) for line in shown.stdout.splitlines()]

    def replayed(self, earlier, train="new.jsonl"):
        """The tokens of what a later job replays, in the earlier job's order."""
        replay = {"from": earlier, "epochs": 1, "reshuffle": False}
        stream = self.stream(self.spec(train, replay=replay))
        return [line["input_ids"] for line in stream if line["replay"]]
