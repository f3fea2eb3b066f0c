"""The web page, in headless Chromium, and what it reads."""

import contextlib
import json
import os
import re
import signal
import socket
import sqlite3
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from harness import BIN, ENDLESS, ROOT, Client, eventually, protos, system_tool, write_spec
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    # Chromium's own calls home find no host.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=system_tool("chromium"), args=flags)


@pytest.fixture
def page(browser, coordinator):
    """It fails the test on a script's error, a dialog, or a request to anywhere else."""
    page = browser.new_page(ignore_https_errors=True, viewport={"width": 1360, "height": 900})
    home = coordinator.endpoint["page"]
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda request: request.url.startswith(home) or faults.append(request))
    page.goto(home)
    yield page
    page.close()
    assert faults == []


def sign_in(page, token):
    page.get_by_label("The token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def figure(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True))


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def test_a_preference_job_shows_its_rewards(coordinator, page, tmp_path):
    pairs = ROOT / "tests/testdata/objectives/text_pairs.jsonl"
    spec = {
        "model": {"from": str(pairs.parent / "student")},
        "data": {"train": [{"path": str(pairs), "eval_fraction": 0.2}]},
        "trainer": {"objective": {"type": "dpo"}, "train_steps": 4},
        "eval": {"every_steps": 2},
    }
    (tmp_path / "dpo.json").write_text(json.dumps(spec))
    job = coordinator("submit", tmp_path / "dpo.json").stdout.strip()
    coordinator.succeeded(job)
    sign_in(page, coordinator.endpoint["token"])
    page.get_by_role("link", name=job).first.click()
    for title in ("Reward accuracy", "Reward margin", "Rewards"):
        expect(figure(page, title).locator("polyline")).to_have_count(2)


def test_the_queue_a_live_job_and_a_comparison(coordinator, page):
    done = coordinator.submit(10)
    coordinator.succeeded(done)
    job = coordinator.submit(ENDLESS, 2, eval={"every_steps": 20}, checkpoint={"every_steps": 20})
    waiting = coordinator.submit(10)
    sign_in(page, coordinator.endpoint["token"])
    expect(fact(page, "Slots in use")).to_have_text("2 of 2")
    expect(fact(page, "Jobs waiting")).to_have_text("1")
    expect(page.locator("table").first.locator("a")).to_have_text([job, waiting])

    page.get_by_role("link", name=job).first.click()
    for title, lines in {
        "Loss": 3,
        "Held-out loss": 2,
        "Token accuracy": 3,
        "Held-out examples right": 2,
        "Learning (down) and forgetting (up)": 2,
        "Learning rate": 1,
        "Throughput": 1,
        "Packing profile, by ratio": 2,
        "Peak memory": 1,
    }.items():
        expect(figure(page, title).locator("polyline")).to_have_count(lines)
    expect(figure(page, "Held-out loss")).to_contain_text("prose (replayed)")
    line = figure(page, "Loss").locator("polyline").first
    expect(line).not_to_have_attribute("points", line.get_attribute("points"))
    figure(page, "Loss").get_by_role("img", name="Loss").hover()
    expect(figure(page, "Loss")).to_contain_text(re.compile(r"at step \d+"))

    os.kill(
        coordinator.until(job, lambda now: now["checkpoint_step"] > 0)["ranks"][1]["pid"],
        signal.SIGKILL,
    )
    expect(fact(page, "Restarts")).to_have_text("1")
    expect(page.locator("table")).to_contain_text("rank 1 was killed by signal 9")
    expect(page.locator("pre")).to_contain_text("Loaded the checkpoint")
    expect(figure(page, "Packing profile, by ratio")).to_be_visible()
    page.get_by_label("Rank", exact=True).fill("1")
    expect(page.locator("pre")).to_contain_text("Rank 1 of 2")

    page.get_by_role("link", name="traind").click()
    for one in (done, job):
        page.get_by_label(f"Compare {one}").last.check()
    page.get_by_role("button", name="Compare").click()
    for title in ("Loss", "Held-out loss: orders"):
        expect(figure(page, title).locator("polyline")).to_have_count(2)


def test_a_sweep_survives_a_restart_and_the_page_compares_its_jobs(coordinator, page, tmp_path):
    def listed():
        return json.loads(coordinator("list", "-o", "json").stdout)["jobs"]

    spec = write_spec(tmp_path, 30, eval={"every_steps": 10})
    grid = ["trainer.learning_rate=1e-4,1e-3,1e-2", "trainer.batch_size=2,4"]
    words = ["sweep", spec, "--no-data-check", "-o", "json", "--grid", *grid]
    command = [BIN / "trainctl", "--config", coordinator.config, *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sweep:
        try:
            eventually(lambda: any(job["state"] == "SUCCEEDED" for job in listed()))
            coordinator.process.kill()
            coordinator.process.wait()
            with contextlib.closing(sqlite3.connect(tmp_path / "state/jobs.sqlite")) as store:
                assert store.execute("SELECT COUNT(*) FROM metrics").fetchone()[0] < 6 * 30
            again = list(coordinator.process.args)
            again[again.index("--http-port") + 1] = str(urlsplit(page.url).port)
            coordinator.process = subprocess.Popen(
                again, env=os.environ | {"XDG_CACHE_HOME": f"{tmp_path}/cache"}
            )
            result = json.loads(sweep.communicate(timeout=300)[0])
        finally:
            sweep.kill()
    jobs = result["jobs"]
    assert [job["state"] for job in jobs] == ["SUCCEEDED"] * 6
    assert len({str(job["values"]) for job in jobs}) == 6
    assert [job["score"] for job in jobs] == sorted(job["score"] for job in jobs)
    assert json.loads(coordinator(*words).stdout) == result
    assert sorted(job["id"] for job in listed()) == sorted(job["id"] for job in jobs)

    coordinator.submit(1)
    sign_in(page, coordinator.endpoint["token"])
    page.get_by_role("link", name=result["tag"]).first.click()
    for title in ("Loss", "Held-out loss: orders", "Learning rate"):
        expect(figure(page, title).locator("polyline")).to_have_count(6)
    results, keys = page.locator("table").all()
    best = results.locator("tr", has_text=jobs[0]["id"]).locator(".best")
    expect(best.first).to_have_text(f"{jobs[0]['score']:.4f}")
    expect(keys.locator("td:first-child")).to_have_text(
        ["trainer.batch_size", "trainer.learning_rate", "trainer.schedule.min_learning_rate"]
    )
    expect(keys.locator("tr").nth(1).locator("td + td")).to_have_text(["2", "4"] * 3)
    page.screenshot(path=tmp_path / "comparison.png", full_page=True)


def test_a_job_shows_its_tasks_and_sample_answers(coordinator, page, tmp_path):
    (tmp_path / "test.jsonl").write_text(json.dumps({"prompt": "Why?", "response": MARKUP}) + "\n")
    task = {"path": "test.jsonl", "metric": "exact_match", "max_tokens": 8}
    evaluation = {"tasks": [task], "sample_prompts": [MARKUP], "every_steps": 10}
    job = coordinator.submit(ENDLESS, eval=evaluation, tags=[MARKUP])
    coordinator.beyond(job, 20)
    step = json.loads(coordinator("pause", job, "-o", "json").stdout)["step"] // 10 * 10
    events = [json.loads(coordinator.fetch(f"api/jobs/{job}")[1])["outline"]]
    events.append(
        json.loads(coordinator("metrics", job, "-o", "json").stdout.split("\n")[step - 1])
    )
    before, after = (
        next(one["answer"] for one in event["sample_answers"] if one["prompt"] == MARKUP)
        for event in events
    )
    assert before != after

    sign_in(page, coordinator.endpoint["token"])
    page.get_by_role("link", name=job).first.click()
    expect(figure(page, "Tasks").locator("polyline")).to_have_count(1)
    expect(figure(page, "Tasks").locator("text").first).to_have_text("0%")
    expect(page.locator(".answers th").nth(2)).to_have_text(f"After step {step}")
    rows = page.locator(".answers tr").all()
    cells = [row.locator("td").all_text_contents() for row in rows]
    assert [MARKUP, before, after, ""] in cells
    expect(page.locator(".answers tr", has_text="Why?").locator(".wrong")).to_have_count(2)
    expect(page.locator("main img, main script")).to_have_count(0)
    page.screenshot(path=tmp_path / "answers.png", full_page=True)
    fact(page, "Tags").get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(f"Jobs with the tag {MARKUP}")
    expect(figure(page, "exact_match: test").locator("polyline")).to_have_count(1)


def test_users_text_stays_text(coordinator, page):
    source = {
        "path": str(ROOT / "examples/data/orders.jsonl"),
        "name": MARKUP,
        "eval_fraction": 0.02,
    }
    job = coordinator.submit(3, name=MARKUP, data={"train": [source]})
    coordinator.succeeded(job)
    sign_in(page, coordinator.endpoint["token"])
    for view, places in [
        ("", ["table"]),
        (f"job/{job}", ["h1", ".legend", "pre"]),
        (f"compare/{job}", ["figcaption", ".legend"]),
        ("job/" + MARKUP[:4], []),
    ]:
        page.goto(f"{coordinator.endpoint['page']}#/{view}")
        for place in places:
            expect(page.locator(place).get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator("main img, main script")).to_have_count(0)
    expect(page.get_by_role("alert")).to_contain_text("there is no job")


def test_users_text_reorders_nothing_and_others_see_no_answers(coordinator, page, tmp_path):
    disguise = "a\u202eb\u2066"
    job = coordinator.submit(1, name=disguise, tags=[disguise], eval={"sample_prompts": [disguise]})
    coordinator.succeeded(job)
    sign_in(page, coordinator.endpoint["token"])
    for view, place in [("", "table"), (f"compare/{job}", "table"), (f"job/{job}", ".answers")]:
        page.goto(f"{coordinator.endpoint['page']}#/{view}")
        expect(page.locator(place).last).to_contain_text(r"a\u202eb\u2066")
        assert not re.search("[\u202e\u2066]", page.locator("body").text_content())
    page.get_by_role("button", name="Sign out").click()
    coordinator("user", "add", "guest", "--file", tmp_path / "guest.yaml")
    sign_in(page, Client(tmp_path / "guest.yaml").endpoint["token"])
    expect(page.locator(".answers td").first).to_have_text("(withheld from other users)")


def test_the_page_shows_a_jobs_disk_and_why_it_waits(coordinator, page):
    job = coordinator.submit(1)

    def amend(route):
        reply = json.loads(coordinator.fetch(urlsplit(route.request.url).path[1:])[1])
        for one in reply.get("jobs") or [reply["job"]]:
            one |= {"wait_reason": "it is next", "disk_bytes": 3 << 30}
        route.fulfill(json=reply)

    page.route(re.compile(f"api/jobs(/{job})?$"), amend)
    sign_in(page, coordinator.endpoint["token"])
    expect(page.locator("table").last).to_contain_text("3.0 GiBit is next")
    page.get_by_role("link", name=job).first.click()
    expect(fact(page, "Waiting")).to_have_text("it is next")
    expect(fact(page, "Disk")).to_have_text("3.0 GiB")
    page.unroute_all(behavior="ignoreErrors")


def test_a_request_without_an_answer_times_out_and_says_so(coordinator, page):
    page.evaluate("""() => {
        const timeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (time) => timeout(window.hurry ? 100 : time);
        window.hurry = true;
    }""")
    coordinator.process.send_signal(signal.SIGSTOP)
    try:
        sign_in(page, coordinator.endpoint["token"])
        expect(page.get_by_role("alert")).to_contain_text("did not answer within 30 s")
    finally:
        coordinator.process.send_signal(signal.SIGCONT)
    page.evaluate("window.hurry = false")
    expect(fact(page, "Slots in use")).to_have_text("0 of 2")
    expect(page.locator("#trouble")).to_have_text("")


def test_the_tokens_rule_as_they_do_over_grpc(coordinator, page, tmp_path):
    job = coordinator.submit(3)
    coordinator.succeeded(job)
    for path in ["api/jobs", f"api/jobs/{job}", f"api/jobs/{job}/log", "metrics"]:
        assert coordinator.fetch(path)[0] == 200
        assert coordinator.fetch(path, method="DELETE")[0] == 405
        for header in ["", "x", "Bearer ", "Bearer wrong"]:
            assert coordinator.fetch(path, token=None, headers={"Authorization": header})[0] == 401
    assert coordinator.fetch(f"api/jobs/{job}/log?rank=x") == (
        400,
        "rank: expected a whole number\n",
    )

    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("access denied")
    coordinator("user", "add", "guest", "--file", tmp_path / "guest.yaml")
    sign_in(page, Client(tmp_path / "guest.yaml").endpoint["token"])
    page.get_by_role("link", name=job).click()
    expect(figure(page, "Loss")).to_be_visible()
    expect(page.locator("pre")).to_contain_text("belongs to admin")
    coordinator("user", "remove", "guest")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    expect(page.locator("figure")).to_have_count(0)


def test_open_connections_hold_up_neither_others_nor_the_exit(coordinator):
    endpoint = coordinator.endpoint
    context = ssl.create_default_context(cadata=endpoint["ca_certificate"])
    with contextlib.ExitStack() as stack:
        slow = []

        def drip():
            for connection in slow:
                connection.send(b"x")

        for _ in range(80):
            plain = socket.create_connection(("127.0.0.1", urlsplit(endpoint["page"]).port), 30)
            slow.append(
                stack.enter_context(context.wrap_socket(plain, server_hostname="localhost"))
            )
            slow[-1].send(b"GET /healthz HTTP/1.1\r\nName: ")
            drip()
        assert coordinator.fetch("healthz")[0] == 200
        coordinator.process.terminate()

        def has_exited():
            with contextlib.suppress(OSError):
                drip()
            return coordinator.process.poll() == 0

        eventually(has_exited)


def test_a_million_steps_are_a_few_hundred_points(coordinator, page):
    job = coordinator.submit(20, eval={"every_steps": 10})
    coordinator.succeeded(job)
    metrics = protos("job").StepMetrics

    def rows():
        for step in range(21, 10**6 + 1):
            held_out = {"orders": {"loss": 1}} if step % 10 == 0 else {}
            yield job, step, metrics(step=step, loss=step**-0.1, eval=held_out).SerializeToString()

    with sqlite3.connect(coordinator.config.parent / "jobs.sqlite") as store:
        store.executemany("INSERT INTO metrics VALUES (?, ?, ?)", rows())
    details = json.loads(coordinator.fetch(f"api/jobs/{job}")[1])
    assert len(details["steps"]) == len(details["evaluations"]) == 600
    assert details["steps"][-1]["step"] == 10**6
    assert all(step["eval"] for step in details["evaluations"])

    sign_in(page, coordinator.endpoint["token"])
    page.get_by_role("link", name=job).click()
    expect(figure(page, "Loss").locator("text").last).to_have_text("1M")
    assert page.locator("main *").count() < 1000
