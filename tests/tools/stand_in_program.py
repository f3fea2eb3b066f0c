"""Stands in for each of the bundle's programs, by the name under which it is called.

$STAND_IN is a folder. Its file `faults` maps text in a command line to what then goes wrong, `used`
is the memory in use on the made-up GPU, and `calls` and `pids` are logs.
"""

import json
import os
import signal
import sys
import time

STATE = os.environ["STAND_IN"]
LINE = " ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]])
GIB = 1 << 30


def append(name, text):
    with open(f"{STATE}/{name}", "a") as file:
        print(text, file=file)


def read(path):
    with open(path) as file:
        return file.read()


def hang(log="pids"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    append(log, os.getpid())
    time.sleep(600)
    os._exit(1)


def setting(key):
    return [word.split("=")[-1] for word in sys.argv if word.startswith(f"--set={key}=")][-1]


def use_memory(count):
    """Returns once the watcher has read it."""
    append("used", count)
    while str(count) not in read(f"{STATE}/seen").split():
        time.sleep(0.01)


def train(fault):
    folder = sys.argv[sys.argv.index("--output-dir") + 1]
    if "train_steps" not in LINE:
        return
    print(
        "Gloo" if "cpu" in setting("resources") or "2" in setting("resources") else "NCCL",
        file=sys.stderr,
    )
    if "micro_batch_size=32" in LINE and fault != "no restart":
        print("out of memory with a micro-batch of 32 rows; restarting with 16", file=sys.stderr)
    if "train_steps=6" in LINE:
        use_memory({"much memory": 12, "little memory": 2}.get(fault, 9) * GIB)
    path = f"{folder}/metrics.jsonl"
    if fault == "unreadable":
        return os.mkfifo(path)
    steps, kept = int(setting("trainer.train_steps")), []
    resumed = os.path.exists(path)
    if "every_steps" in LINE:
        os.makedirs(f"{folder}/checkpoints/step-00000020-attempt-1", exist_ok=True)
        steps = 40 if resumed else 30
        kept = read(path).splitlines()[:20] if resumed and fault != "afresh" else []
    for step in range(len(kept), steps):
        loss = 5 - step / 10 + (fault == "other losses" or (resumed and fault == "forgetful"))
        metrics = {"loss": loss, "tokens": 100, "step_seconds": 2 if resumed else 1}
        if step == 7 and fault in ("NaN", "Infinity"):
            metrics["loss"] = fault
        kept.append("{" if fault == "not JSON" else json.dumps(metrics))
    with open(f"{path}.new", "w") as file:
        print("\n".join(kept), file=file)
    os.rename(f"{path}.new", path)
    if "every_steps" in LINE:
        hang()


def main():
    append("calls", LINE)
    faults = json.loads(read(f"{STATE}/faults"))
    fault = next((fault for text, fault in faults.items() if text in LINE), None)
    if fault == "hang":
        print("about to hang", flush=True)
        hang()
    elif fault == "unkillable":
        hang("unkillable")
    elif fault == "crash":
        sys.exit("it broke")
    elif fault == "daemon":
        ready, writer = os.pipe()
        if os.fork() == 0:
            os.setsid()
            append("pids", os.getpid())
            os.close(writer)
            hang()
        os.close(writer)
        os.read(ready, 1)
    if LINE.startswith("trainctl run"):
        train(fault)
    elif LINE.startswith("trainctl plan"):
        # An earlier job has given its memory back.
        append("used", GIB)
        os.truncate(f"{STATE}/seen", 0)
        print(json.dumps({"peak_memory_bytes": 10 * GIB, "memory_bytes": {"activations": 5 * GIB}}))
    else:
        print("[  SKIPPED ]" if fault == "skip" else "[       OK ]")


main()
