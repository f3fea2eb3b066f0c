"""A spec's errors as they reach a terminal and a caller of the API."""

import grpc
import pytest
import yaml
from harness import BIN, Coordinator, protos, run


def test_each_error_has_one_line_that_no_text_can_forge(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "model: {from: a/b}\n"
        "data: {train: [{path: a.jsonl}]}\n"
        "num_train_epochs: 1\n"
        '"a\\nError: forged; also, b: c": 1\n'
        "trainer: {max_grad_norm: -1}\n"
    )
    done = run(BIN / "trainctl", "run", "job.yaml", "--set", "fp16=true", cwd=tmp_path, check=False)
    assert done.returncode == 2
    assert [line.split(": ")[:2] for line in done.stderr.splitlines()] == [
        ["Error", place] for place in ("job.yaml:3", "job.yaml:4", "--set fp16", "job.yaml:5")
    ]


@pytest.mark.parametrize("count", [2, 500])
def test_the_api_gives_a_violation_for_each_error(count, tmp_path):
    request = protos("job_service").SubmitJobRequest()
    setattr(request.spec.model, "from", "a/b")
    for i in range(count):
        request.spec.data.train.add(path=f"/{i}", train_on="é" * 100)
    with Coordinator(tmp_path) as coordinator, pytest.raises(grpc.RpcError) as failure:
        config = yaml.safe_load(coordinator.config.read_text())
        trust = grpc.ssl_channel_credentials((tmp_path / "certificate.pem").read_bytes())
        with grpc.secure_channel(config["address"], trust, [("grpc.enable_http_proxy", 0)]) as link:
            link.unary_unary("/traind.v1.JobService/SubmitJob")(
                request.SerializeToString(),
                metadata=[("authorization", f"Bearer {config['token']}")],
            )
    details = protos("error_details")
    packed = dict(failure.value.trailing_metadata())["grpc-status-details-bin"]
    bad = details.BadRequest.FromString(details.RpcStatus.FromString(packed).details[0].value)
    assert [violation.field for violation in bad.field_violations] == [
        f"data.train[{i}].train_on" for i in range(min(count, 20))
    ]
