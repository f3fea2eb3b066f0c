"""The chart and the Kubernetes launcher, against a real control plane."""

import base64
import contextlib
import json
import os
import signal
import subprocess

import pytest
import yaml
from control_plane import ControlPlane
from harness import BIN, ENDLESS, Coordinator, eventually, model_digest, run, system_tool
from network import HUB, Nodes, private_network
from release import CHART, COORDINATOR, Release

STEPS = 600
SAVING = {"checkpoint": {"every_steps": 25}}


@pytest.fixture(scope="module")
def is_private():
    with private_network() as private:
        yield private


@pytest.fixture(scope="module")
def api(is_private, tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def release(api, tmp_path):
    with contextlib.closing(Release(api, tmp_path)) as made:
        yield made


@pytest.fixture(scope="module")
def unbroken(is_private, tmp_path_factory):
    """The digest of the model that the local launcher makes, with a thread a rank."""
    with Coordinator(tmp_path_factory.mktemp("local"), slots=4096) as local:
        return model_digest(local.succeeded(local.submit(STEPS, 2))["output_dir"])


@contextlib.contextmanager
def held(release, job):
    """Keeps a running job's ranks from getting ahead, so that no fault can come too late."""
    containers = [release.kubelet.container_of(name) for name in release.pod_names(job)]
    for container in containers:
        container.signal_all(signal.SIGSTOP)
    yield
    for container in containers:
        container.signal_all(signal.SIGCONT)


def index_of(pod):
    return int(
        pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", -1)
    )


def evict(release, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    release.api.call("POST", f"{release.base}/pods/{pod}/eviction", eviction)


def next_attempt(release, job):
    """The job, once the attempt after the present one has made a step."""
    before = release.get(job)["attempt"]
    return lambda: release.beyond(
        job,
        release.until(job, lambda now: now["attempt"] > before and now["state"] == "RUNNING")[
            "step"
        ],
    )


def test_two_pods_give_the_local_bytes_and_leave_nothing(release, unbroken):
    job = release.install().submit(STEPS, 2)
    done = release.succeeded(job)
    assert model_digest(done["output_dir"]) == unbroken
    assert done["attempt"] == 1
    release.await_clean()
    release("download", job, release.folder / "fetched")
    assert model_digest(release.folder / "fetched") == unbroken


def test_a_job_survives_a_deleted_pod_restarts_an_outage_and_a_new_token(release, unbroken):
    api, kubelet = release.api, release.kubelet
    job = release.install().submit(STEPS, 2, max_restarts=0, timeouts={"heartbeat": "5m"})
    release.beyond(job, 5)
    pods = release.pod_names(job)
    with held(release, job):
        release.restart(kubelet.container_of(COORDINATOR).process.kill)
        release.restart(lambda: api.call("DELETE", f"{release.base}/pods/{COORDINATOR}"))
        api.stop_api()
        log = kubelet.container_of(COORDINATOR).log
        eventually(lambda: "out of reach" in log.read_text())
        during = release.submit(3)
        release.until(during, lambda now: "the Kubernetes API is out of reach" in now["message"])
        api.start_api()
        assert release.succeeded(during)["attempt"] == 1

        token = (
            kubelet.container_of(COORDINATOR).volumes[
                "/var/run/secrets/kubernetes.io/serviceaccount"
            ]
            / "token"
        )
        old = token.read_text()
        api.call("DELETE", f"{release.base}/secrets/token-{kubelet.tokens_issued}")
        eventually(lambda: api.status_of(release.jobs_path, old) == 401)
        # A watch that is open needs no token, so only the next request finds out.
        refused = release.submit(3)
        eventually(lambda: "HTTP 401" in log.read_text())
        token.write_text(kubelet.issue_token("traind"))
        assert release.succeeded(refused)["attempt"] == 1

        assert release.pod_names(job) == pods
        assert release.get(job)["attempt"] == 1
        api.call("DELETE", f"{release.base}/pods/{pods[1]}")
        eventually(lambda: kubelet.container_of(pods[1]).kill_time)
    done = release.succeeded(job)
    assert (done["attempt"], done["restarts"]) == (2, 0)
    assert model_digest(done["output_dir"]) == unbroken
    assert f"pod {pods[1]} was deleted; it will go on after step" in release.messages(job)
    release.await_clean()


@pytest.mark.parametrize(
    ("cut", "timeouts", "symptom"),
    [
        (Nodes.cut_between, {"progress": "8s"}, "no progress"),
        (Nodes.cut_off_one, {"heartbeat": "3s"}, "rank 1 sent no heartbeat"),
    ],
    ids=["between-the-nodes", "one-node-from-all"],
)
def test_a_job_across_namespaces_recovers_from_a_cut_link(
    is_private, release, unbroken, cut, timeouts, symptom
):
    if not is_private:
        pytest.skip("there is no right to make network namespaces")
    with contextlib.closing(Nodes()) as nodes:
        release.kubelet.place = lambda pod: (
            (nodes.address(index), nodes.prefix(index))
            if (index := index_of(pod)) >= 0
            else (HUB, [])
        )
        job = release.install(HUB).submit(STEPS, 2, timeouts=timeouts, **SAVING)
        release.until(job, lambda now: now["checkpoint_step"] > 0)
        cut(nodes, True)
        assert symptom in release.until(job, lambda now: now["restarts"] > 0)["last_failure"]
        cut(nodes, False)
        done = release.succeeded(job)
        assert model_digest(done["output_dir"]) == unbroken
        assert "Loaded the checkpoint" in release("logs", job).stdout
        release.await_clean()


def test_an_eviction_saves_the_step_uses_no_restart_and_keeps_the_logs(release):
    job = release.install().submit(ENDLESS, 2, max_restarts=0)
    release.beyond(job, 5)
    resumed = next_attempt(release, job)
    # Else the pod might be gone, with its reason, before the coordinator looks.
    with held(release, job):
        evict(release, release.pod_names(job)[1])
        eventually(lambda: not release.list("jobs"))
    assert resumed()["restarts"] == 0

    resumed = next_attempt(release, job)
    pod = next(pod["metadata"]["name"] for pod in release.list("pods", "traind/attempt=2"))
    release.api.call("DELETE", f"{release.base}/pods/{pod}?gracePeriodSeconds=0")
    assert resumed()["restarts"] == 0

    release("cancel", job)
    release.await_clean()
    assert "was evicted (EvictionByEvictionAPI" in release.messages(job)
    events = map(json.loads, release("watch", job, "-o", "json", check=False).stdout.splitlines())
    first = next(event["resumed"] for event in events if "resumed" in event)
    assert first["step"] == first["previous_step"] > 5
    release.restart(release.kubelet.container_of(COORDINATOR).process.kill)
    logs = release("logs", job).stdout
    for attempt in (1, 2, 3):
        for rank in (0, 1):
            assert f"[attempt {attempt}, rank {rank}] Rank {rank} of 2" in logs


def test_ranks_that_hang_or_get_no_signal_do_not_last_out_their_grace(release):
    job = release.install().submit(ENDLESS, 2, timeouts={"heartbeat": "2s"})
    release.beyond(job, 0)
    release.kubelet.sends_sigterm = False
    first, second = map(release.kubelet.container_of, release.pod_names(job))
    resumed = next_attempt(release, job)
    os.kill(second.rank_pids()[0], signal.SIGSTOP)
    assert "rank 1 sent no heartbeat" in resumed()["last_failure"]
    assert "the coordinator has ended this attempt" in release("logs", job).stdout
    eventually(lambda: first.process.poll() and second.process.poll())
    release("pause", job)
    assert release.until(job, lambda now: now["state"] == "PAUSED")["checkpoint_step"] > 0
    release.await_clean()


def test_a_coordinator_may_die_in_every_state_of_a_job(release):
    def crash(meanwhile=lambda: None):
        def how():
            coordinator = release.kubelet.container_of(COORDINATOR)
            coordinator.signal_all(signal.SIGSTOP)
            meanwhile()
            coordinator.process.kill()

        release.restart(how)

    release.install(values={"slots": 2}).kubelet.admits = lambda pod: index_of(pod) < 0
    job = release.submit(ENDLESS, 2, max_restarts=0)
    queued = release.submit(3, 2)
    # It did not live to make the Secret.
    (secret,) = eventually(lambda: release.list("secrets", "traind/coordinator"))
    crash(
        lambda: release.api.call("DELETE", f"{release.base}/secrets/{secret['metadata']['name']}")
    )
    release.kubelet.admits = lambda pod: True
    assert "not found" in release.beyond(job, 0)["last_failure"]

    def lose_a_pod():
        container = release.kubelet.container_of(release.pod_names(job)[0])
        container.signal_all(signal.SIGKILL)
        eventually(lambda: release.list("jobs")[0]["status"].get("failed"))

    resumed = next_attempt(release, job)
    crash(lose_a_pod)
    assert resumed()["restarts"] == 0

    for order, state in [("pause", "PAUSED"), ("cancel", "CANCELLED")]:
        other = release.submit(ENDLESS, priority=1)
        release.beyond(other, 0)
        with held(release, other):
            ordering = subprocess.Popen(
                [BIN / "trainctl", "--config", release.config, order, other]
            )
            release.until(other, lambda now: now["state"] != "RUNNING")
            ordering.kill()
            ordering.wait()
            crash()
        assert release.until(other, lambda now, state=state: now["state"] == state)["attempt"] == 1
    release("cancel", job)
    assert release.succeeded(queued)["attempt"] == 1
    release.await_clean()


def test_why_a_pod_was_killed_reaches_the_job(release):
    release.install(max_ranks_per_node=2, memory_per_rank="1GiB")
    job = release.submit(ENDLESS, 4, max_restarts=1)
    release.beyond(job, 0)
    first, second = release.pod_names(job)
    resumed = next_attempt(release, job)
    container = release.kubelet.container_of(second)
    container.reason = "OOMKilled"
    container.signal_all(signal.SIGKILL)
    assert (
        f"pod {second} ran out of memory (OOMKilled, with a limit of" in resumed()["last_failure"]
    )

    eventually(lambda: first not in release.pod_names(job))
    os.kill(release.kubelet.container_of(release.pod_names(job)[1]).rank_pids()[1], signal.SIGSEGV)
    failed = release.until(job, lambda now: now["state"] == "FAILED")
    assert "rank 3 was killed by signal 11" in failed["message"]
    release.await_clean()


def test_a_rank_that_the_kernel_kills_in_a_pod_halves_the_micro_batch(is_private, release):
    if not is_private:
        pytest.skip("there is no right to make a mount namespace")
    # The pods see this file as the kernel's count, and the runtime notices nothing.
    counts = release.folder / "vmstat"
    counts.write_text("oom_kill 0\n")
    script = 'mount --bind "$0" /proc/vmstat && exec "$@"'
    prefix = [system_tool("unshare"), "--mount", "/bin/sh", "-c", script, counts]
    release.kubelet.place = lambda pod: ("127.0.0.1", prefix if index_of(pod) >= 0 else [])
    release.install(max_ranks_per_node=2)
    job = release.submit(ENDLESS, 2, max_restarts=0, trainer={"micro_batch_size": 2})
    release.beyond(job, 0)
    counts.write_text("oom_kill 1\n")
    os.kill(release.kubelet.container_of(release.pod_names(job)[0]).rank_pids()[1], signal.SIGKILL)
    failure = release.until(job, lambda now: now["restarts"] > 0)["last_failure"]
    assert "rank 1 was killed as memory ran out" in failure
    assert "restarting with 1" in failure
    release("cancel", job)
    release.await_clean()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"node_selector": {"pool": "other"}},
            "has no node (Unschedulable: no node has those labels)",
        ),
        ({"image": "typo"}, 'ImagePullBackOff: Back-off pulling image "typo"'),
        ({}, "exceeded quota: few"),
    ],
    ids=["unschedulable", "bad-image", "quota"],
)
def test_a_pod_that_cannot_start_says_why_until_the_deadline(release, settings, reason):
    release.install(start_timeout="6s", **settings)
    if "quota" in reason:
        quota = {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "2"}}}
        release.api.call("POST", f"{release.base}/resourcequotas", quota)
        eventually(lambda: "used" in release.list("resourcequotas")[0]["status"])
    job = release.submit(3, 2, max_restarts=0)
    release.until(job, lambda now: now["state"] == "STARTING" and reason in now["message"])
    failed = release.until(job, lambda now: now["state"] == "FAILED")
    assert "did not start within start_timeout (6s)" in failed["message"]
    assert reason in release("get", job).stdout
    release.await_clean()


def test_a_job_that_the_api_refuses_fails_at_once(release):
    job = release.install(tolerations=[{"keey": "gpu"}]).submit(3)
    failed = release.until(job, lambda now: now["state"] == "FAILED")
    assert "tolerations[0].keey" in failed["message"]
    assert failed["attempt"] == 1


def test_ranks_wait_for_a_late_rank_0_and_for_no_other_job(release):
    release.install().kubelet.admits = lambda pod: index_of(pod) != 0
    name = "$(TRAIND_RANK_TOKEN) and $$ " + "x" * 150
    late = release.submit(
        3,
        2,
        max_restarts=0,
        timeouts={"heartbeat": "1s"},
        name=name,
        flags=["--output-dir", release.folder / "shared/data" / name],
    )
    release.kubelet.admits = lambda pod: (
        index_of(pod) != 0 or pod["metadata"]["labels"]["traind/job"] != late
    )
    release.succeeded(release.submit(3, 2))
    assert "is pending" in release.get(late)["message"]
    release.kubelet.admits = lambda pod: True
    done = release.succeeded(late)
    assert (done["attempt"], done["message"]) == (1, "")
    assert "Rank 1 of 2" in release("logs", late).stdout


def test_kueue_admits_and_preempts(release):
    job = release.install(queue="team", start_timeout="5s").submit(ENDLESS, 2, max_restarts=0)

    def suspend(attempt, value):
        (made,) = eventually(lambda: release.list("jobs", f"traind/attempt={attempt}"))
        assert made["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
        release.api.call(
            "PATCH", f"{release.jobs_path}/{made['metadata']['name']}", {"spec": {"suspend": value}}
        )

    release.until(job, lambda now: now["message"] == "waiting in the Kueue queue team")
    assert release.pod_names(job) == []
    suspend(1, False)
    release.beyond(job, 0)
    suspend(1, True)
    waiting = release.until(
        job, lambda now: now["attempt"] == 2 and "Kueue queue" in now["message"]
    )
    assert waiting["checkpoint_step"] > 0
    release("cancel", job)
    assert "preemption by Kueue" in release.messages(job)
    release.await_clean()


def test_a_job_in_a_queue_causes_no_lists_and_an_old_role_still_serves(release):
    api = release.api

    def lists():
        """The coordinator's are the only lists of one namespace's Jobs meanwhile."""
        labels = ['resource="jobs"', 'scope="namespace"', 'verb="LIST"']
        return sum(
            float(line.split()[-1])
            for line in api.call("GET", "/metrics").splitlines()
            if line.startswith("apiserver_request_total") and all(one in line for one in labels)
        )

    release.install(queue="team").kubelet.admits = lambda pod: index_of(pod) < 0
    job = release.submit(3)
    release.until(job, lambda now: "Kueue" in now["message"])
    name = release.list("jobs")[0]["metadata"]["name"]
    before = lists()
    api.call("PATCH", f"{release.jobs_path}/{name}", {"spec": {"suspend": False}})
    release.until(job, lambda now: "is pending" in now["message"])
    assert lists() == before > 0

    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{release.namespace}/roles/traind"
    role = api.call("GET", path)
    for rule in role["rules"]:
        rule["verbs"] = [verb for verb in rule["verbs"] if verb != "watch"]
    api.call("PUT", path, role)
    release.restart(release.kubelet.container_of(COORDINATOR).process.kill)
    release.kubelet.admits = lambda pod: True
    assert release.succeeded(job)["attempt"] == 1
    assert "listing Jobs and pods each second" in (release.folder / "traind-0.log").read_text()
    release.await_clean()


def test_a_pod_has_the_operators_settings_and_no_credentials_in_plain(release):
    hub = {"metadata": {"name": "hub"}, "stringData": {"token": "hf_secret"}}
    release.api.call("POST", f"{release.base}/secrets", hub)
    aws = {"metadata": {"name": "aws"}, "stringData": {"AWS_SECRET_ACCESS_KEY": "s3_secret"}}
    release.api.call("POST", f"{release.base}/secrets", aws)
    toleration = {"key": "nvidia.com/gpu", "operator": "Exists"}
    release.install(
        values={
            "secrets": {"hub": "hub", "aws": "aws"},
            "imagePullSecrets": ["pull"],
            "volumes": [{"name": "more", "emptyDir": {}}],
            "volumeMounts": [{"name": "more", "mountPath": "/more"}],
        },
        gpus_per_node=2,
        cpus_per_rank=3,
        shared_memory="2GiB",
        grace_period="20m",
        node_selector={"pool": "gpus"},
        tolerations=[toleration],
        annotations={"networks": "rdma"},
        resources={"rdma/hca": 1},
        env={"NCCL_IB_DISABLE": 0},
        pod_spec={"schedulerName": "other"},
    )
    job = release.submit(3, 4)
    eventually(lambda: len(release.pod_names(job)) == 2)
    pod = release.list("pods", f"traind/job={job}")[0]
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "2", "rdma/hca": "1"}
    assert container["resources"]["requests"]["cpu"] == "6"
    assert {"name": "NCCL_IB_DISABLE", "value": "0"} in container["env"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert mounts.keys() == {str(release.folder / "shared"), "/dev/shm", "/tmp", "/more"}
    assert mounts["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": str(2 << 30)}
    assert spec["terminationGracePeriodSeconds"] == 1200
    assert toleration in spec["tolerations"]
    assert (spec["schedulerName"], spec["imagePullSecrets"]) == ("other", [{"name": "pull"}])
    assert pod["metadata"]["annotations"]["networks"] == "rdma"

    (secret,) = eventually(lambda: release.list("secrets", "traind/coordinator"))
    values = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
    assert values["HF_TOKEN"] == "hf_secret"
    assert values["AWS_SECRET_ACCESS_KEY"] == "s3_secret"
    assert not any(value in json.dumps(pod) for value in values.values())
    policy = release.api.call(
        "GET",
        f"/apis/networking.k8s.io/v1/namespaces/{release.namespace}/networkpolicies/traind-ranks",
    )
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    (service,) = release.list("services")
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
    assert [pod["metadata"]["name"] for pod in release.list("pods", selector)] == [COORDINATOR]

    release("cancel", job)
    release.await_clean()


def test_an_upgrade_keeps_the_credentials_and_a_stray_job_is_swept_up(release):
    job = release.install(node_selector={"pool": "other"}).submit(3)
    (stray,) = eventually(lambda: release.list("jobs"))
    template = stray["spec"]["template"]
    labels = stray["metadata"]["labels"]
    template["metadata"] = {"labels": {"traind/coordinator": labels["traind/coordinator"]}}
    before = release.endpoint
    release("pause", job)
    release.await_clean()
    release.api.call(
        "POST",
        release.jobs_path,
        {"metadata": {"name": "stray", "labels": labels}, "spec": {"template": template}},
    )

    release.values["ranks"]["node_selector"] = {"pool": "test"}
    release.restart(lambda: release.helm("upgrade"))
    assert release.endpoint == before
    release("resume", job)
    release.succeeded(job)
    release.await_clean()


def test_the_chart_lints_and_needs_an_image(api):
    api.command("helm", "lint", "--strict", CHART, "--set", "image=traind")
    assert "set `image`" in api.command("helm", "template", CHART, check=False).stderr


def test_the_chart_passes_the_operators_limits_on(api, tmp_path):
    def coordinator(**values):
        (tmp_path / "values.json").write_text(json.dumps({"image": "traind", **values}))
        text = api.command("helm", "template", CHART, "-f", tmp_path / "values.json").stdout
        made = next(one for one in yaml.safe_load_all(text) if one["kind"] == "StatefulSet")
        return made["spec"]["template"]["spec"]

    usual = coordinator()
    assert usual["nodeSelector"] == {"kubernetes.io/arch": "amd64"}
    limited = coordinator(
        userSlots=4,
        userSlotsByName={"a": 16, "b": 0},
        maxPriority=0,
        maxEvictions=5_000_000,
        retention={"age": "30d", "size": "2TB"},
        dataRoots=["s3://bucket/prefix"],
    )
    assert set(limited["containers"][0]["command"]) - set(usual["containers"][0]["command"]) == {
        "--user-slots=4",
        "--user-slots=a=16",
        "--user-slots=b=0",
        "--max-priority=0",
        "--max-evictions=5000000",
        "--retention-age=30d",
        "--retention-size=2TB",
        "--data-root=s3://bucket/prefix",
    }


@pytest.mark.parametrize("with_data_root", [False, True])
def test_a_volume_that_cannot_be_written_says_who_must_own_it(tmp_path, with_data_root):
    shared = tmp_path / "shared"
    shared.mkdir(0o555)
    flags = ["--state-dir", tmp_path / "state", "--shared-dir", shared]
    flags += ["--data-root", shared / "data"] * with_data_root
    # Root would write there all the same.
    humble = [system_tool("setpriv"), "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    result = run(*humble, BIN / "traind", *flags, check=False)
    assert result.returncode == 1
    assert f"Permission denied; user {os.getuid()} must own {shared} (" in result.stderr
