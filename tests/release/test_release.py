"""The two promises to users of commit 75bd84b: what it stored opens, and what it offered stays.

Everything in testdata/ was written by that release, and never changes. If a test here fails, the
product is at fault.
"""

import contextlib
import json
import shutil

import grpc
import pytest
import yaml
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from harness import BIN, ROOT, protos
from released import (
    FINISHED_JOBS,
    HOME,
    LATER_JOBS,
    OUTPUTS,
    SPECS,
    STATE,
    TESTDATA,
    Build,
    empty_home,
    json_lines,
    leaves,
    proto_names,
    restore_home,
    results,
)


def recorded(name):
    return json.loads((TESTDATA / f"{name}.json").read_text())


def missing(released, present):
    assert released, "the record is empty"
    return sorted(set(released) - set(present))


def assert_same_results(output, expected):
    # Another processor sums the products in another order. Counts must be exact all the same.
    assert results(output) == {
        key: values if isinstance(values[0], int) else pytest.approx(values, rel=1e-4)
        for key, values in expected.items()
    }


@pytest.fixture
def build():
    with empty_home():
        restore_home()
        yield Build(BIN)


@pytest.mark.parametrize("name", FINISHED_JOBS)
def test_a_checkpoint_resumes_to_the_end_that_the_release_reached(build, name):
    output = HOME / "resumed"
    ignore = shutil.ignore_patterns("model", "adapter", "summary.json", "step-00000006-*")
    shutil.copytree(OUTPUTS / name, output, ignore=ignore)
    (output / "manifest.json").unlink()
    assert "Resumed after step 3" in build.train(name, output)
    assert_same_results(output, results(OUTPUTS / name))


@pytest.mark.parametrize("name", LATER_JOBS)
def test_an_output_folder_serves_a_later_job(build, name):
    build.train(name, HOME / name)
    assert_same_results(HOME / name, recorded("results")[name])


def test_the_state_folder_opens_with_its_history_and_its_jobs_finish(build):
    with build.coordinator(STATE):
        jobs = build.jobs()
        assert list(jobs) == ["finished", "paused", "interrupted", "queued"]
        assert [jobs[name]["state"] for name in ["finished", "paused"]] == ["SUCCEEDED", "PAUSED"]
        assert build.trainctl("user", "list").stdout.split() == ["admin", "team-a"]

        finished = jobs["finished"]
        events = json_lines(build.trainctl("watch", finished["id"], "-o", "json").stdout)
        assert [event["sequence"] for event in events] == [*range(1, finished["sequence"] + 1)]
        again = ["submit", SPECS / "lora.yaml", "--request-id", "finished"]
        assert build.json(*again)["id"] == finished["id"]

        for name, job in build.finish_stored_jobs().items():
            expected = recorded("results")[name]
            build.trainctl("download", job["id"], HOME / name)
            assert_same_results(HOME / name, expected)
            stored = json_lines(build.trainctl("metrics", job["id"], "-o", "json").stdout)
            assert [step["step"] for step in stored] == expected["step"]
            # Starting again from the first step would give the same results.
            events = json_lines(build.trainctl("watch", job["id"], "-o", "json").stdout)
            resumed = [event["resumed"]["step"] > 0 for event in events if "resumed" in event]
            assert resumed == ([True] if name in ["paused", "interrupted"] else [])


def test_the_state_folder_opens_at_another_path(build):
    moved = STATE.rename(HOME / "moved")
    with build.coordinator(moved):
        for name, job in build.finish_stored_jobs().items():
            assert job["output_dir"] == str(moved / "jobs/admin" / job["id"])
            assert_same_results(moved / job["output_dir"], recorded("results")[name])
            assert job["disk_bytes"] > job["checkpoint_bytes"] > 0


def test_every_spec_key_and_word_is_accepted_and_keeps_its_default(build):
    specs = recorded("specs")
    with build.coordinator(HOME / "spec-state", slots=2):
        for name, spec in specs["files"].items():
            assert missing([*leaves(spec)], leaves(build.completed_spec(name))) == [], name
        for variant in specs["variants"]:
            spec = build.completed_spec("full.yaml", *variant["set"])
            assert set(variant["gives"].items()) - set(leaves(spec)) == set(), variant["set"]


@pytest.mark.parametrize("name", FINISHED_JOBS)
def test_the_spec_in_an_output_folder_is_valid(build, name):
    assert build.json("validate", OUTPUTS / name / "spec.yaml")["valid"]


def test_every_rpc_and_proto_field_keeps_its_name_number_and_type():
    modules = [protos(path.stem) for path in (ROOT / "proto/traind/v1").glob("*.proto")]
    files = [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]
    assert missing(recorded("proto"), proto_names(files)) == []


def test_the_coordinator_serves_every_rpc(build):
    def status_of(channel, method, token):
        # An empty message is a valid request of every type. Each kind of call fits this form.
        replies = channel.stream_stream(method)(
            iter([b""]), metadata=[("authorization", f"Bearer {token}")], timeout=60
        )
        with contextlib.suppress(grpc.RpcError):
            list(replies)
        return replies.code()

    methods = [line.partition(":")[0] for line in recorded("proto") if line.startswith("/")]
    with build.coordinator(HOME / "rpc-state"):
        config = yaml.safe_load((HOME / "rpc-state/client.yaml").read_text())
        with grpc.insecure_channel(config["address"], [("grpc.enable_http_proxy", 0)]) as channel:
            unknown = "/traind.v1.JobService/NoSuchCall"
            codes = {
                name: status_of(channel, name, config["token"]) for name in [*methods, unknown]
            }
    unserved = [grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.UNAVAILABLE]
    assert [name for name, code in codes.items() if code in unserved] == [unknown]


def test_every_command_and_flag_remains():
    assert missing(recorded("commands"), Build(BIN).command_lines()) == []


def test_every_json_field_remains_and_keeps_its_type(build):
    present = build.printed_fields()
    lost = {name: missing(fields, present[name]) for name, fields in recorded("fields").items()}
    assert {name: fields for name, fields in lost.items() if fields} == {}
