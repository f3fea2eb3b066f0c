"""`traind --slurm`, against a real slurmctld and two slurmd."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BIN, ENDLESS, Coordinator, eventually, model_digest, run
from network import private_network
from slurm_cluster import Cluster, SlurmCoordinator, unpacked_slurm

STEPS = 600
# No fault of these tests may use up a restart, and ranks that are held must not look dead.
STRICT = {"max_restarts": 0, "timeouts": {"heartbeat": "5m"}}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    unpacked_slurm()  # While there is a network.
    with private_network() as private:
        if not private:
            pytest.skip("there is no right to make network namespaces")
        with contextlib.closing(Cluster(tmp_path_factory.mktemp("slurm"))) as cluster:
            yield cluster


@pytest.fixture
def serve(slurm, tmp_path):
    """Starts a coordinator with these settings, on an idle cluster."""
    started = []

    def start(**settings):
        slurm.await_idle()
        started.append(SlurmCoordinator(slurm, tmp_path, **settings))
        return started[-1]

    yield start
    for coordinator in started:
        coordinator.stop(signal.SIGKILL)
        print(coordinator.log.read_text(), *map(Path.read_text, coordinator.notes("slurm.log")))
    slurm("scancel", "--me")
    eventually(lambda: not slurm.jobs())


@pytest.fixture(scope="module")
def unbroken(slurm, tmp_path_factory):
    """The digest of the model that the local launcher makes, with a thread a rank."""
    with Coordinator(tmp_path_factory.mktemp("local"), slots=4096) as local:
        return model_digest(local.succeeded(local.submit(STEPS, 2))["output_dir"])


def training(traind, job, attempt):
    """Returns once this attempt has taken a step."""
    begun = traind.until(job, lambda now: (now["attempt"], now["state"]) == (attempt, "RUNNING"))
    traind.beyond(job, begun["step"])


@contextlib.contextmanager
def held(slurm, traind, job, attempt):
    """Keeps an attempt's ranks from getting ahead, so that no fault can come too late.

    Yields the Slurm job's id. The ranks go on once a signal has reached a node.
    """
    training(traind, job, attempt)
    ranks = slurm.ranks()
    for pid in ranks:
        os.kill(pid, signal.SIGSTOP)
    try:
        (slurm_job,) = {variables["SLURM_JOB_ID"] for variables in ranks.values()}
        yield slurm_job
        eventually(lambda: traind.notes("signal.*") or not ranks.keys() & slurm.ranks().keys())
    finally:
        for pid in ranks.keys() & slurm.ranks().keys():
            os.kill(pid, signal.SIGCONT)


def steps_lost(traind, job):
    """For each attempt after the first, how many steps it had to take again."""
    events = map(json.loads, traind("watch", job, "-o", "json", check=False).stdout.splitlines())
    resumed = [event["resumed"] for event in events if "resumed" in event]
    return [entry["previous_step"] - entry["step"] for entry in resumed]


def await_clean(slurm, traind):
    eventually(lambda: not slurm.jobs() and not traind.notes())


def test_a_time_limit_restarts_and_a_scancel_give_the_bytes_of_an_unbroken_run(
    slurm, serve, unbroken
):
    traind = serve(checkpoint_before="10m")
    job = traind.submit(STEPS, 2, **STRICT)
    with held(slurm, traind, job, 1) as first:
        hosts = {variables["TRAIND_RANK_HOST"] for variables in slurm.ranks().values()}
        assert hosts == {slurm.nodes.address(0), slurm.nodes.address(1)}
        slurm("scontrol", "update", f"JobId={first}", "TimeLimit=10")

    with held(slurm, traind, job, 2) as second:
        assert traind.get(job)["last_failure"] == ""
        traind.stop(signal.SIGKILL)
        traind.start()
        traind.stop(signal.SIGTERM)
        with slurm.outage():
            traind.start()
            eventually(lambda: "Unable to contact" in traind.log.read_text())
        eventually(lambda: "answers again" in traind.log.read_text())
        assert (slurm.jobs(), traind.get(job)["attempt"]) == ([second], 2)
        slurm("scancel", second)

    done = traind.succeeded(job)
    assert (done["attempt"], done["restarts"]) == (3, 0)
    assert model_digest(done["output_dir"]) == unbroken
    assert steps_lost(traind, job) == [0, 0]
    messages = traind.messages(job)
    assert f"Slurm job {first} neared its time limit; it will go on after step" in messages
    assert f"Slurm job {second} was cancelled; it will go on after step" in messages
    await_clean(slurm, traind)
    assert slurm.state(first) == "COMPLETED"


def test_a_preemption_and_a_lost_node_are_evictions(slurm, serve):
    traind = serve()
    job = traind.submit(ENDLESS, 2, **STRICT)
    with held(slurm, traind, job, 1) as first:
        urgent = slurm("sbatch", "--parsable", "-purgent", "-N2", "-c2", "--wrap", "sleep 600")
    waiting = traind.until(job, lambda now: "is pending (Resources)" in now["message"])
    assert waiting["last_failure"] == f"Slurm job {first} was preempted"
    assert waiting["checkpoint_step"] == waiting["step"]

    # A coordinator adopts a job that waits, and leaves that of another alone.
    (second,) = slurm.jobs("-t", "pending")
    traind.stop(signal.SIGKILL)
    traind.start()
    assert slurm.state(urgent) == "RUNNING"
    slurm("scancel", urgent)
    training(traind, job, 2)

    slurm("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
    lost = traind.until(job, lambda now: now["attempt"] == 3)
    assert (lost["last_failure"], lost["restarts"]) == (f"Slurm job {second} lost a node", 0)
    traind("cancel", job)
    slurm("scontrol", "update", "NodeName=node1", "State=RESUME", check=False)
    await_clean(slurm, traind)


def test_a_specs_text_stays_text_and_secrets_stay_out_of_slurm(slurm, serve, tmp_path):
    secrets = {"HF_TOKEN": "hub-secret", "AWS_SECRET_ACCESS_KEY": "bucket-secret"}
    withheld = {"MLFLOW_TRACKING_TOKEN": "tracking-secret", "SQUEUE_PARTITION": "urgent"}
    traind = serve(
        variables=secrets | withheld | {"NCCL_DEBUG": "WARN"},
        max_ranks_per_node=2,
        network_interface="eth0",
        env={"FROM_ENV": "env-secret"},
        setup=["export FROM_SETUP=$SLURM_JOB_NUM_NODES"],
    )
    output = traind.root / "a b'c\"d $(touch pwned) `touch pwned`;%j%A\\ --x"
    job = traind.submit(ENDLESS, 2, flags=["--output-dir", f"server:{output}"], **STRICT)
    training(traind, job, 1)

    ranks = slurm.ranks()
    passed = secrets | {"NCCL_DEBUG": "WARN", "FROM_ENV": "env-secret", "FROM_SETUP": "1"}
    assert len(ranks) == 2
    for variables in ranks.values():
        assert variables.items() >= passed.items()
        assert not variables.keys() & withheld.keys()
    (token,) = {variables["TRAIND_RANK_TOKEN"] for variables in ranks.values()}
    seen = slurm("scontrol", "--details", "show", "job").encode()
    for path in [*slurm.folder.rglob("*"), *Path("/proc").glob("[0-9]*/cmdline")]:
        with contextlib.suppress(OSError):
            seen += path.read_bytes() if path.is_file() else b""
    assert b"NCCL_DEBUG=WARN" in seen and b"slurm-node" in seen
    for text in [token, "touch pwned", "env-secret", "tracking-secret", *secrets.values()]:
        assert text.encode() not in seen

    (request,) = traind.notes("request")
    assert token.encode() in request.read_bytes()
    assert request.stat().st_mode & 0o077 == request.parent.stat().st_mode & 0o077 == 0
    (traind.root / "link.txt").symlink_to(request)
    for path in [request, traind.root / "link.txt"]:
        with pytest.raises(AssertionError, match="lies outside the coordinator"):
            traind.submit(3, data={"train": [{"path": f"server:{path}"}]})

    traind("pause", job)
    paused = traind.until(job, lambda now: now["state"] == "PAUSED")
    assert paused["checkpoint_step"] == paused["step"]
    assert "Rank 1 of 2" in (output / "logs/attempt-1-rank-1.log").read_text()
    assert not list(tmp_path.rglob("pwned"))
    await_clean(slurm, traind)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"partition": "nowhere"}, "Slurm refuses the job: sbatch: error: invalid partition"),
        (
            {"setup": ["echo no module", "false"]},
            "FAILED (NonZeroExitCode) on node[0-1]: no module",
        ),
        ({"network_interface": "ib0"}, "network_interface: this node has no address on ib0"),
    ],
    ids=["partition", "setup", "interface"],
)
def test_a_job_that_cannot_start_says_why(serve, settings, cause):
    traind = serve(**settings)
    job = traind.submit(3, 2, max_restarts=0)
    assert cause in traind.until(job, lambda now: now["state"] == "FAILED")["message"]


def test_a_nodes_task_is_granted_the_gpus_of_all_its_ranks(serve, tmp_path):
    worker = tmp_path / "worker"
    worker.write_text('#!/bin/sh\necho "GPUs $CUDA_VISIBLE_DEVICES."\n')
    worker.chmod(0o700)
    traind = serve(gpus_per_node=2, gpu_type="fake", worker=str(worker))
    job = traind.submit(3, 2, max_restarts=0)
    assert "GPUs 0,1." in traind.until(job, lambda now: now["state"] == "FAILED")["message"]


def test_a_second_job_of_one_attempt_starts_no_ranks(slurm, serve, tmp_path):
    """This sbatch submits each job twice, and gives the id of the later one."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ["scancel", "squeue", "srun"]:
        (programs / name).symlink_to(slurm.programs / name)
    (programs / "sbatch").write_text('#!/bin/sh\nsbatch "$@" >/dev/null\nexec sbatch "$@"\n')
    (programs / "sbatch").chmod(0o700)
    traind = serve(bin_dir=str(programs))
    job = traind.submit(3, max_restarts=0)
    assert traind.succeeded(job)["attempt"] == 1
    assert traind("logs", job).stdout.count("Rank 0 of 1") == 1
    await_clean(slurm, traind)


def test_a_coordinator_without_slurms_commands_does_not_start(tmp_path):
    settings = tmp_path / "slurm.yaml"
    settings.write_text(f"time_limit: 1h\nbin_dir: {tmp_path}")
    flags = ["--slots", 1, "--state-dir", tmp_path / "state", "--shared-dir", tmp_path / "shared"]
    result = run(BIN / "traind", "--slurm", settings, *flags, check=False, stdin=subprocess.DEVNULL)
    assert result.returncode == 2
    assert f"--slurm: sbatch is not in {tmp_path}" in result.stderr


if os.environ.get("TRAIND_TEST_LONG"):

    def test_limits_that_pass_by_themselves_give_the_bytes_of_an_unbroken_run(
        slurm, serve, unbroken, tmp_path
    ):
        stall = tmp_path / "stall"
        setup = [f"[ ! -e {stall} ] || sleep 600"]
        traind = serve(time_limit="2m", checkpoint_before="1m", setup=setup)
        job = traind.submit(STEPS, 2, **STRICT)
        with held(slurm, traind, job, 1):
            pass

        # Without a coordinator, Slurm's own warning makes the ranks save.
        with held(slurm, traind, job, 2) as second:
            traind.stop(signal.SIGKILL)
        assert traind.notes(f"signal.{signal.SIGUSR1:d}")
        stall.touch()
        traind.start()

        # Nobody heeds the warning of this allocation.
        (third,) = eventually(lambda: set(slurm.jobs()) - {second})
        traind.stop(signal.SIGKILL)
        eventually(lambda: slurm.state(third) == "TIMEOUT", seconds=300)
        stall.unlink()
        traind.start()

        done = traind.succeeded(job)
        assert (done["attempt"], done["restarts"], done["last_failure"]) == (4, 0, "")
        messages = traind.messages(job)
        assert f"Slurm job {second} neared its time limit" in messages
        assert f"Slurm job {third} reached its time limit" in messages
        assert model_digest(done["output_dir"]) == unbroken
