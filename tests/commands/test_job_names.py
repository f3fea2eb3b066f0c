"""Naming jobs by their names and the starts of their ids, and several at once."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import ENDLESS, Client, protos


@pytest.fixture(scope="module", autouse=True)
def blocker(admin):
    """It holds the only slot, so the other jobs stay queued."""
    job = admin.submit(ENDLESS, name="blocker")
    yield job
    admin("cancel", job)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def ids(result):
    return [job["id"] for job in lines(result)]


def listed(client, *flags):
    return [job["id"] for job in json.loads(client("list", "-o", "json", *flags).stdout)["jobs"]]


def test_an_id_its_start_and_a_name_mean_the_same_job(admin):
    job = admin.submit(2, name="rate=1e-4 a/b")
    other = admin.submit(2, name="plain")
    for word in [job, job[:7], f"job:{job[:7]}", "job:rate=1e-4 a/b"]:
        assert admin.get(word)["id"] == job
    assert admin.get("plain")["id"] == other
    assert ids(admin("get", "plain", job, other[:7], "-o", "json")) == [other, job]
    assert admin("get", "plain", job).stdout.count("\n\nId ") == 1
    assert "there is no job 'plai'" in admin("get", "plai", check=False).stderr
    assert admin("get", "", check=False).returncode == 1


def test_a_whole_id_wins_and_an_ambiguous_word_picks_nothing(admin):
    first = admin.submit(2, name="twin")
    second = admin.submit(2, name="twin")
    admin.submit(2, name=first)
    like_a_start = admin.submit(2, name=first[:6])
    short = admin.submit(2, name=first[:1])
    assert admin.get(first)["id"] == first
    assert admin.get(first[:1])["id"] == short
    commands = ["get", "watch", "wait", "logs", "metrics", "compare", "download"]
    for command in [*commands, "pause", "resume", "cancel", "delete"]:
        for word, matches in [("twin", [first, second]), (first[:6], [first, like_a_start])]:
            refused = admin(command, word, check=False)
            assert refused.returncode == 2, command
            assert all(match in refused.stderr for match in matches)
    assert {admin.get(job)["state"] for job in (first, second, like_a_start)} == {"QUEUED"}


def test_only_ones_own_jobs_are_changed_by_name(admin, tmp_path):
    admin("user", "add", "ann", "--file", tmp_path / "ann.yaml")
    (tmp_path / "state").mkdir()
    ann = Client((tmp_path / "ann.yaml").rename(tmp_path / "state/ann.yaml"))
    hers = ann.submit(2, name="shared")
    for command in ["pause", "resume", "cancel", "delete"]:
        for word in ["shared", hers[:7]]:
            refused = admin(command, word, check=False)
            assert refused.returncode == 1
            assert "you have no job" in refused.stderr and hers in refused.stderr
    assert admin.get("shared")["state"] == "QUEUED"
    mine = admin.submit(2, name="shared")
    assert ids(admin("cancel", "shared", "-o", "json")) == [mine]
    assert ids(ann("pause", "shared", "-o", "json")) == [hers]
    assert ids(admin("cancel", hers, "-o", "json")) == [hers]


def test_several_jobs_are_found_first_and_one_failure_stops_no_other(admin):
    jobs = [admin.submit(2, name=name) for name in ("one", "two", "three")]
    refused = admin("cancel", "one", "nil", "two", "none", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.splitlines() == [f"Error: there is no job '{w}'" for w in ("nil", "none")]
    assert {admin.get(job)["state"] for job in jobs} == {"QUEUED"}

    admin("cancel", "two")
    for command, state in [("pause", "PAUSED"), ("resume", "QUEUED")]:
        result = admin(command, "one", "two", "three", "-o", "json", check=False)
        assert result.returncode == 1
        assert [(job["id"], job["state"]) for job in lines(result)] == [
            (jobs[0], state),
            (jobs[2], state),
        ]
        (error,) = json.loads(result.stderr)["error"]["errors"]
        assert jobs[1] in error["message"]
    assert ids(admin("cancel", "one", "three", "-o", "json")) == [jobs[0], jobs[2]]
    waited = admin("wait", *jobs, "-o", "json", check=False)
    assert (waited.returncode, ids(waited)) == (1, jobs)
    assert len(json.loads(waited.stderr)["error"]["errors"]) == 3
    deleted = admin("delete", "one", "blocker", "two", jobs[0], "-o", "json", check=False)
    assert (deleted.returncode, ids(deleted)) == (1, jobs[:2])


def test_list_selects_by_name_and_tag(admin):
    first = admin.submit(2, name="variant", tags=["low", "week"])
    second = admin.submit(2, name="variant", tags=["high", "week"])
    third = admin.submit(2, name="variants", tags=["week"])
    assert listed(admin, "--tag", "week") == [first, second, third]
    assert listed(admin, "--name", "variant") == [first, second]
    assert listed(admin, "--name", "variant", "--tag", "high") == [second]
    assert listed(admin, "--tag", "wee") == listed(admin, "--name", first[:7]) == []
    assert "low,week" in admin("list", "--tag", "low").stdout


def test_a_coordinator_that_cannot_select_gives_no_wrong_match(tmp_path):
    api, job = protos("job_service"), protos("job")
    jobs = [job.Job(id=f"{i}00000000000", name=f"job-{i}", owner="ann") for i in range(3)]
    jobs[2].spec.tags.append("last")
    deleted = []

    def get(request, context):
        found = [one for one in jobs if one.id == request.id]
        if not found:
            context.abort(grpc.StatusCode.NOT_FOUND, "there is no such job")
        return api.GetJobResponse(job=found[0])

    def page(request, _):
        at = int(request.page_token or 0)
        return api.ListJobsResponse(jobs=[jobs[at]], next_page_token=str(at + 1) if at < 2 else "")

    def delete(request, _):
        deleted.append(request.id)
        return api.DeleteJobResponse()

    calls = {"GetJob": get, "ListJobs": page, "DeleteJob": delete}
    calls["GetServer"] = lambda *_: api.GetServerResponse(user="ann")
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(
            call, getattr(api, f"{name}Request").FromString, lambda reply: reply.SerializeToString()
        )
        for name, call in calls.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("traind.v1.JobService", handlers)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        (tmp_path / "client.yaml").write_text(f"address: 127.0.0.1:{port}\ntoken: any\n")
        old = Client(tmp_path / "client.yaml")
        assert old("delete", "job-9", check=False).returncode == 1
        old("delete", "job-1", "2000")
        assert deleted == [jobs[1].id, jobs[2].id]
        assert listed(old, "--tag", "last") == listed(old, "--name", "job-2") == [jobs[2].id]
    finally:
        server.stop(None)
