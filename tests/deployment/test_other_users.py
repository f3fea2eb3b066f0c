"""What one user sees of another's job, and what that job's text can do to the reader's screen."""

import json
import re

import pytest
from harness import BIN, ENDLESS, Client, Coordinator, run, write_spec

SECRET = "payroll"
WITHHELD = "withheld from other users"
FORGERY = "x\nState  SUCCEEDED\u2028\u202e"
DISGUISES = re.compile("[\x00-\x09\x0b-\x1f\u2028-\u202e\u2066-\u2069]")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with Coordinator(folder) as admin:
        users = []
        for name in ("owner", "guest"):
            config = folder / name / "config/client.yaml"
            config.parent.mkdir(parents=True)
            admin("user", "add", name, "--file", config)
            users.append(Client(config))
        yield admin, *users


def write_lines(user, name, *records):
    path = user.config.parent.parent / name
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def chat(role):
    return {"messages": [{"role": role, "content": "a"}, {"role": "assistant", "content": "b"}]}


def finish(user, steps, **spec):
    job = user.submit(steps, **spec)
    user("wait", job, check=False)
    return job


@pytest.fixture(scope="module")
def jobs(team):
    """One that succeeds and one that fails, with the secret in a task, a log line and an error."""
    _, owner, _ = team
    task = write_lines(owner, "task.jsonl", {"prompt": SECRET, "response": SECRET})
    chats = write_lines(owner, "chats.jsonl", *[chat("user")] * 9, chat(SECRET + FORGERY))
    evaluation = {
        "tasks": [{"path": task, "max_tokens": 2}],
        "sample_prompts": [SECRET + FORGERY],
        "every_steps": 2,
    }
    source = {"path": chats, "name": "set\u202e", "eval_fraction": 0.3}
    skipping = {"train": [source], "on_bad_record": "skip", "max_skipped_fraction": 0.5}
    labels = {"name": "name\u202e\u2028", "tags": ["tag\u2066"]}
    return (
        finish(owner, 4, eval=evaluation, data=skipping, **labels),
        finish(owner, 4, data={"train": [source]}, **labels),
    )


def outputs(user, jobs, *flags):
    commands = [["list"], ["compare", *jobs]]
    commands += [
        [verb, job] for job in jobs for verb in ("get", "wait", "watch", "metrics", "logs")
    ]
    results = {" ".join(words): user(*words, *flags, check=False) for words in commands}
    return {words: result.stdout + result.stderr for words, result in results.items()}


def all_ways_out(user, jobs):
    seen = outputs(user, jobs, "-o", "json")
    seen |= {f"text: {words}": text for words, text in outputs(user, jobs).items()}
    paths = [f"api/jobs/{job}{end}" for job in jobs for end in ("", "/log")]
    return seen | {path: user.fetch(path)[1] for path in ["api/jobs", "metrics", *paths]}


def test_only_the_owner_and_the_admin_see_what_quotes_the_data(team, jobs):
    admin, owner, guest = team
    quoting = {way for way, text in all_ways_out(owner, jobs).items() if SECRET in text}
    good, bad = jobs
    expected = {"list", "api/jobs", f"compare {good} {bad}", f"metrics {good}"}
    for job in jobs:
        expected |= {f"get {job}", f"wait {job}", f"watch {job}", f"api/jobs/{job}"}
    assert expected <= quoting
    assert all(SECRET in admin("get", job).stdout for job in jobs)

    seen = all_ways_out(guest, jobs)
    assert [way for way, text in seen.items() if SECRET in text] == []
    assert [way for way in quoting if not re.search(f"{WITHHELD}|access denied", seen[way])] == []


def test_others_keep_states_losses_and_sequence_numbers(team, jobs):
    _, owner, guest = team

    def story(user, job):
        result = user("watch", job, "-o", "json", check=False)
        events = [json.loads(line) for line in result.stdout.splitlines()]
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        states = [event.get("job", {}).get("state") for event in events]
        steps = [event.get("metrics", {}) for event in events]
        figures = [(step.get("loss"), step.get("eval"), step.get("tasks")) for step in steps]
        return result.returncode, states, figures

    for job in jobs:
        assert story(guest, job) == story(owner, job)
    assert guest("watch", jobs[0]).stderr.count("log lines are withheld") == 1


def test_a_running_job_gives_nothing_away(team):
    _, owner, guest = team
    job = owner.submit(ENDLESS, eval={"sample_prompts": [SECRET], "every_steps": 2})
    owner.beyond(job, 2)
    assert SECRET in owner.fetch("api/jobs")[1]
    for path in ("api/jobs", f"api/jobs/{job}", "metrics"):
        status, text = guest.fetch(path)
        assert status == 200 and job in text and SECRET not in text
    owner("cancel", job)


def assert_harmless(text):
    assert not DISGUISES.search(text), text
    assert not re.search(r"^(\[.*\] )?State  SUCCEEDED", text, re.M)


def test_users_text_forges_no_line_and_json_keeps_it(team, jobs):
    _, owner, _ = team
    seen = outputs(owner, jobs)
    for text in seen.values():
        assert_harmless(text)
    escaped = r"x\nState  SUCCEEDED\u2028\u202e"
    for verb in ("get", "wait", "watch", "logs"):
        assert escaped in seen[f"{verb} {jobs[1]}"]
    assert escaped in seen[f"watch {jobs[0]}"]
    assert r"name\u202e\u2028" in seen["list"]
    failed = owner.get(jobs[1])
    assert failed["name"] == "name\u202e\u2028"
    assert FORGERY in failed["message"]


def test_commands_without_a_coordinator_forge_no_line(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    example = {"prompt": "a\u202e\n--- other #1: 5 tokens", "response": "b"}
    (folder / f"{FORGERY}.jsonl").write_text(json.dumps(example) + "\n{broken\n")
    source = {"path": str(folder), "name": "set\u202e"}
    skipping = {"on_bad_record": "skip", "max_skipped_fraction": 0.9}
    for more, command in [
        ({}, ["validate"]),
        (skipping, ["validate"]),
        (skipping, ["plan"]),
        (skipping, ["data", "stats"]),
        (skipping, ["data", "show"]),
    ]:
        spec = write_spec(tmp_path, 2, data={"train": [source], **more})
        result = run(BIN / "trainctl", *command, spec, check=bool(more))
        assert r"x\nState" in result.stderr
        assert_harmless(result.stdout + result.stderr)
        assert "\n--- other" not in result.stdout
    assert "\n\\--- other" in result.stdout
