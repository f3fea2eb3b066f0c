"""`trainctl chat`."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess

from colours import STUDENT, trainctl, write_rows
from harness import BIN


def chat(model, text, *flags):
    done = trainctl("chat", model, "-o", "json", *flags, input=text)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_each_answer_is_the_one_to_the_whole_conversation(colours, tmp_path):
    model, flags = colours / "trained", ["--system", "Hi", "--max-tokens", 6]
    answers, _ = chat(model, "1 sky\r\n\n2\\\njam\n/reset\n3 moss\n/exit\n4 coal\n", *flags)
    first = [{"role": "user", "content": "1 sky"}]
    second = [
        {"role": "assistant", "content": answers[0]["text"]},
        {"role": "user", "content": "2\njam"},
    ]
    chats = [first, first + second, [{"role": "user", "content": "3 moss"}]]
    prompts = write_rows(tmp_path / "chats.jsonl", [{"messages": turns} for turns in chats])
    generated = trainctl("generate", model, "--prompts", prompts, "-o", "json", *flags).stdout
    assert answers == [json.loads(line) for line in generated.splitlines()]
    assert trainctl("chat", model, input="61 sky").stdout == "blue\n"


def test_a_long_conversation_loses_its_oldest_turns_and_says_so(colours):
    answers, said = chat(
        colours / "trained", "".join(f"{i} sky\n" for i in range(20)), "--max-tokens", 8
    )
    assert len(answers) == 20 and "no longer sees the oldest turns" in said
    assert 200 < max(len(answer["prompt_ids"]) for answer in answers) <= 248
    done = trainctl("chat", STUDENT, input="x" * 300, check=False)
    assert done.returncode == 2 and "the prompt has" in done.stderr


def test_a_model_without_a_template_is_refused(tmp_path):
    model = shutil.copytree(STUDENT, tmp_path / "base")
    (model / "chat_template.jinja").unlink()
    done = trainctl("chat", model, input="Hi", check=False)
    assert done.returncode == 2 and "has no chat template" in done.stderr
    assert len(chat(model, "Hi", "--template", "chatml", "--max-tokens", 2)[0]) == 1


def test_in_a_terminal_an_answer_streams_and_an_interrupt_ends_only_it(tmp_path):
    # This model has the room to write for minutes, and no token that ends its turn.
    model = shutil.copytree(STUDENT, tmp_path / "endless")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 20}))
    weights = bytearray((model / "model.safetensors").read_bytes())
    data = 8 + int.from_bytes(weights[:8], "little")
    head = json.loads(weights[8:data])["lm_head.weight"]
    row = 4 * head["shape"][1]
    # With a logit of 0, the end token is never the likeliest.
    start = data + head["data_offsets"][0] + config["eos_token_id"] * row
    weights[start : start + row] = bytes(row)
    (model / "model.safetensors").write_bytes(weights)
    keyboard, terminal = pty.openpty()
    command = [BIN / "trainctl", "chat", model, "--max-tokens", "1000000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, stdin=terminal, bufsize=0, **pipes) as process:

        def read_until(stream, wanted):
            seen = b""
            while not wanted(seen):
                ready = select.select([process.stdout, process.stderr], [], [], 60)[0]
                assert ready and process.poll() is None, seen
                read = {pipe: pipe.read(1 << 16) for pipe in ready}
                seen += read.get(stream, b"")
            return seen

        try:
            read_until(process.stderr, lambda seen: seen.endswith(b"> "))
            os.write(keyboard, b"Hi\n")
            read_until(process.stdout, bool)
            process.send_signal(signal.SIGINT)
            assert b"was cut" not in read_until(process.stderr, lambda seen: seen.endswith(b"> "))
            os.write(keyboard, b"\xff\n")
            read_until(process.stderr, lambda seen: b"not valid UTF-8" in seen)
            os.write(keyboard, b"\x04")
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
