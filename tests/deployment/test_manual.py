"""The manual against the product: its keys, flags, links and tutorial."""

import contextlib
import os
import re
import signal
import subprocess

from harness import BIN, ROOT, protos, run

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *DOCS.glob("*.md")]
OWN_TABLES = {"SourceSpec": "## Sources", "TaskSpec": "## Tasks"}


def keys_of(message, prefix=""):
    """The dotted keys of a message's leaves. Sources and tasks have tables of their own."""
    for field in message.fields:
        inner = field.message_type
        if inner is None or inner.file.package != "traind.v1" or inner.name in OWN_TABLES:
            yield prefix + field.name
        else:
            yield from keys_of(inner, f"{prefix}{field.name}.")


def documented_keys(page, heading):
    """Those of the section's table. In "`a.b`, `c`" the second is a.c."""
    section = (DOCS / page).read_text().split(heading + "\n")[1].split("\n#")[0]
    keys = set()
    for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE):
        names = re.findall("`(.*?)`", cell)
        parent = names[0][: names[0].rfind(".") + 1]
        keys |= {name if "." in name else parent + name for name in names}
    return keys


def test_the_spec_reference_has_the_protos_keys_and_no_others():
    spec = protos("spec")
    keys = set(keys_of(spec.JobSpec.DESCRIPTOR))
    documented = documented_keys("spec.md", "# The job spec")
    optimizers = (DOCS / "optimizers.md").read_text()
    documented |= {
        key
        for key in keys
        if key.startswith("trainer.optimizer.") and f"`{key.split('.')[-1]}`" in optimizers
    }
    assert keys - documented == set()
    assert {
        name for name in documented if not any(f"{key}.".startswith(f"{name}.") for key in keys)
    } == set()
    for name, heading in OWN_TABLES.items():
        fields = getattr(spec, name).DESCRIPTOR.fields_by_name
        assert documented_keys("spec.md", heading) == set(fields)


def test_the_kubernetes_settings_are_the_protos():
    keys = set(keys_of(protos("kubernetes").KubernetesSettings.DESCRIPTOR))
    assert documented_keys("kubernetes.md", "## The ranks' pods") == keys


def test_every_command_and_flag_is_documented():
    def help_of(*command):
        text = run(*command, "--help").stdout
        commands = re.findall(r"^  ([a-z]+) ", text.partition("SUBCOMMANDS:")[2], re.MULTILINE)
        words = {*re.findall(r"--[a-z-]+", text), *commands}
        return words.union(*(help_of(*command, name) for name in commands))

    code = " ".join(re.findall("`(.*?)`", " ".join(page.read_text() for page in PAGES)))
    known = set(re.findall("[-a-z]+", code)) | {"--help"}
    assert (help_of(BIN / "trainctl") | help_of(BIN / "traind")) - known == set()


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
    assert [
        page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_the_tutorials_commands_work(tmp_path):
    script = "".join(re.findall("```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL))
    for name in ["bin", "examples"]:
        (tmp_path / name).symlink_to(ROOT / name)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with subprocess.Popen(
        ["bash", "-eux", "-c", script], cwd=tmp_path, env=environment, start_new_session=True
    ) as shell:
        try:
            assert shell.wait(timeout=600) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert (tmp_path / "runs/fetched/model/model.safetensors").exists()
