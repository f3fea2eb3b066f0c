"""The archive of `make dist`, and the examples of the API that it ships."""

import json
import os
import re
import shlex
import sys

import pytest
import yaml
from harness import DATA, ROOT, run, tool


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a place")
    # Another build would wait for Bazel, and replace the binaries that other tests are running.
    run("make", "-C", ROOT, "--old-file=build", "dist", f"ARCHIVE={folder}/traind.tar.gz")
    run("tar", "-xf", folder / "traind.tar.gz", "-C", folder)
    yield (folder / "traind").rename(folder / "moved here")
    # pytest would keep a gigabyte.
    run("rm", "-r", folder)


def test_the_demo_runs_with_the_checkout_and_the_environments_out_of_reach(installed, tmp_path):
    hidden = [ROOT, tool("bazel", "build").parents[2]]
    for binary in (installed / "bin").iterdir():
        assert not any(str(folder) in run("ldd", binary).stdout for folder in hidden)
    if run("unshare", "--mount", "true", check=False).returncode != 0:
        pytest.skip("there is no right to make a mount namespace")
    examples = installed / "share/traind/examples"
    model = yaml.safe_load((examples / "demo.yaml").read_text())["model"]["from"]
    has_model = os.environ.get("TRAIND_TEST_HUB") != "unreachable"
    if has_model:
        run(installed / "bin/traind-worker", "fetch", model)
    mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(folder))} && " for folder in hidden)
    spec = examples / ("demo.yaml" if has_model else "from_scratch.yaml")
    command = [
        installed / "bin/trainctl",
        "run",
        spec,
        "--set",
        "trainer={batch_size: 4, train_steps: 4}",
        "-o",
        "json",
    ]
    result = run(
        "unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh", *command, cwd=tmp_path
    )
    loss = json.loads(result.stdout)["summary"]["eval"]["orders"]
    assert loss["after"] < loss["before"]
    if not has_model:
        pytest.skip("the hub is out of reach, so only the job from scratch was run")


def test_every_binary_has_the_charts_version(installed):
    chart = yaml.safe_load((installed / "share/traind/deploy/helm/traind/Chart.yaml").read_text())
    for name in ["trainctl", "traind", "traind-worker"]:
        assert (
            run(installed / "bin" / name, "--version").stdout == f"{name} {chart['appVersion']}\n"
        )


def test_the_unit_uses_flags_that_traind_has(installed):
    unit = (installed / "share/traind/deploy/traind.service").read_text()
    flags = re.findall(r" (--[a-z-]+)", re.search("^ExecStart=.*", unit, re.MULTILINE)[0])
    assert flags and set(flags) <= set(run(installed / "bin/traind", "--help").stdout.split())


def test_the_python_example(installed, coordinator):
    example = installed / "share/traind/examples/api/submit_and_watch.py"
    lines = run(
        sys.executable, example, coordinator.config, DATA / "orders.jsonl"
    ).stdout.splitlines()
    assert [line.split(":")[0] for line in lines if line.startswith("step")] == [
        f"step {n}" for n in range(1, 11)
    ]
    assert lines[-1].strip() == "SUCCEEDED"


def test_the_grpcurl_example(installed, coordinator):
    example = installed / "share/traind/examples/api/submit_and_watch.sh"
    environment = os.environ | {"PATH": f"{tool('grpcurl').parent}:{os.environ['PATH']}"}
    events = run(example, coordinator.config, DATA / "orders.jsonl", env=environment).stdout
    assert events.count('"metrics": {') == 10
    assert '"state": "SUCCEEDED"' in events
