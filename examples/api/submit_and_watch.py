"""Submits a job over gRPC, prints its steps, and exits with its result.

pip install grpcio grpcio-tools pyyaml
python submit_and_watch.py client.yaml /data/on/the/server.jsonl
"""

import argparse
import sys
import uuid
from pathlib import Path
from typing import Any

import grpc
import yaml  # type: ignore[import-untyped]
from google.protobuf.json_format import ParseDict

# grpcio compiles the protos as it loads them. `python -m grpc_tools.protoc` would serve too.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
messages, services = grpc.protos_and_services("traind/v1/job_service.proto")
Job = grpc.protos("traind/v1/job.proto").Job


def open_channel(config: dict[str, str]) -> Any:
    # A proxy in the environment must not see the token.
    options = [("grpc.enable_http_proxy", 0)]
    if "ca_certificate" not in config:
        return grpc.insecure_channel(config["address"], options)
    credentials = grpc.ssl_channel_credentials(config["ca_certificate"].encode())
    return grpc.secure_channel(config["address"], credentials, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a coordinator's client.yaml")
    parser.add_argument("data", help="an absolute path under one of its --data-root folders")
    arguments = parser.parse_args()
    config = yaml.safe_load(arguments.config.read_text())
    jobs = services.JobServiceStub(open_channel(config))
    token = [("authorization", f"Bearer {config['token']}")]

    # The keys are those of a spec file.
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    spec = {
        "name": "from-python",
        "model": {"config": {"model_type": "llama", "num_attention_heads": 4, **shape}},
        "data": {"max_seq_len": 512, "train": [{"path": arguments.data}]},
        "trainer": {"batch_size": 4, "train_steps": 10},
    }
    # With a request_id, a call that failed can be repeated without making a second job.
    request = ParseDict(
        {"spec": spec, "request_id": str(uuid.uuid4())}, messages.SubmitJobRequest()
    )
    job = jobs.SubmitJob(request, metadata=token).job
    print(f"Submitted {job.id}")

    for reply in jobs.WatchJob(messages.WatchJobRequest(id=job.id), metadata=token):
        event = reply.event
        if event.HasField("metrics"):
            print(f"step {event.metrics.step}: loss {event.metrics.loss:.4f}")
        elif event.HasField("job"):
            job = event.job
            print(Job.State.Name(job.state), job.message)
    sys.exit(0 if job.state == Job.SUCCEEDED else 1)


if __name__ == "__main__":
    main()
