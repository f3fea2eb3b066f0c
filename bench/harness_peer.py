"""Gives `trainctl evaluate` and lm-evaluation-harness the same task, and reads their results."""

import dataclasses
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Row = dict[str, Any]
# The harness's own task for GSM8K takes the last number, with these keys.
LAST_NUMBER = "(-?[$0-9.,]{2,})|(-?[0-9]+)"
IGNORED = (",", r"\$", r"\.$")


@dataclasses.dataclass
class Case:
    """A metric on a file, whose rows have `question`, `answer` and perhaps `choices`."""

    metric: str
    data: Path
    raw: bool = False
    normalize: bool = False
    pattern: str = LAST_NUMBER
    stop: str = "Question:"
    max_tokens: int = 256

    def flags(self) -> list[str]:
        flags = ["--metric", self.metric] + ["--raw"] * self.raw + ["--normalize"] * self.normalize
        if self.metric == "exact_match":
            flags += [f"--pattern={self.pattern}", "--match", "last", "--ignore-case"]
            flags += [f"--ignore={expression}" for expression in IGNORED]
            flags += ["--stop", self.stop, "--max-tokens", str(self.max_tokens)]
        return flags

    def peer_metric(self) -> str:
        if self.metric == "exact_match":
            return self.metric
        return "acc_norm" if self.normalize else "acc"

    def peer_task(self) -> Row:
        task: Row = {
            "task": "case",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(self.data)}},
            "test_split": "test",
            "doc_to_text": "question",
            "doc_to_target": "answer",
        }
        metric: Row = {"metric": self.peer_metric(), "aggregation": "mean"}
        if self.metric == "choice":
            task |= {"output_type": "multiple_choice", "doc_to_choice": "choices"}
        else:
            metric |= {"ignore_case": True, "regexes_to_ignore": [*IGNORED, "(?s).*#### "]}
            regex = {"function": "regex", "regex_pattern": self.pattern, "group_select": -1}
            generation = {"until": [self.stop], "do_sample": False, "max_gen_toks": self.max_tokens}
            task |= {
                "output_type": "generate_until",
                "generation_kwargs": generation,
                "filter_list": [{"name": "last", "filter": [regex, {"function": "take_first"}]}],
            }
        return task | {"metric_list": [metric | {"higher_is_better": True}]}


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def gsm8k_cases(gsm8k: Path, folder: Path, count: int = 100) -> dict[str, Case]:
    """The choices of a question are the first line of its solution, and those of three others."""
    rows = [json.loads(line) for line in gsm8k.read_text().splitlines()[: count + 3]]
    sentences, letters = [], []
    for i, row in enumerate(rows[:count]):
        choices = [other["answer"].splitlines()[0] for other in rows[i + 1 : i + 4]]
        choices.insert(i % 4, row["answer"].splitlines()[0])
        sentences.append({"question": row["question"], "choices": choices, "answer": i % 4})
        listed = "".join(f"\n{a}. {text}" for a, text in zip("ABCD", choices, strict=True))
        question = f"{row['question']}\nHow does the solution start?{listed}\nAnswer:"
        letters.append({"question": question, "choices": list("ABCD"), "answer": i % 4})
    return {
        "sentences": Case("choice", write_rows(folder / "sentences.jsonl", sentences)),
        "letters": Case("choice", write_rows(folder / "letters.jsonl", letters), raw=True),
        "gsm8k": Case("exact_match", write_rows(folder / "gsm8k.jsonl", rows[:count])),
    }


def run_traind(trainctl: str, model: str, case: Case, precision: str = "fp32") -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "examples.jsonl"
        command = [trainctl, "evaluate", model, "--data", str(case.data), *case.flags()]
        command += ["--save-examples", str(saved), "--precision", precision, "--device", "cpu"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [json.loads(line) for line in saved.read_bytes().splitlines()]


def load_peer(model: str, dtype: str = "float32", batch_size: int = 16) -> Any:
    from lm_eval.models.huggingface import HFLM

    return HFLM(model, dtype=dtype, batch_size=batch_size, device="cpu")


def run_peer(peer: Any, case: Case) -> list[Row]:
    """Returns the examples' results under the names that --save-examples gives them."""
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate

    task = ConfigurableTask(config=case.peer_task() | {"num_fewshot": 0})
    done = evaluate(peer, {"case": task}, apply_chat_template=not case.raw, log_samples=True)
    results = []
    for sample in sorted(done["samples"]["case"], key=lambda sample: sample["doc_id"]):
        result: Row = {"correct": bool(sample[case.peer_metric()])}
        if case.metric == "choice":
            result["log_likelihoods"] = [float(pair[0]) for pair in sample["filtered_resps"]]
        else:
            result["answer"] = sample["resps"][0][0]
        results.append(result)
    return results


def count_equal(ours: list[Row], theirs: list[Row], key: str) -> int:
    return sum(a[key] == b[key] for a, b in zip(ours, theirs, strict=True))


def worst_error(ours: list[Row], theirs: list[Row]) -> float:
    """Returns the greatest difference of a choice's log-likelihood."""
    return max(
        float(abs(x - y))
        for a, b in zip(ours, theirs, strict=True)
        for x, y in zip(a["log_likelihoods"], b["log_likelihoods"], strict=True)
    )
