import subprocess
import sys

import pytest
from summarize_tests import Case, bazel_cases, googletest_cases, pytest_cases, summarize

ALLOWED = "# A comment.\n\nGpuTest.*  no GPU\n"
LOG = """\
[ RUN      ] A.Passes
[       OK ] A.Passes (0 ms)
[ RUN      ] GpuTest.Adds
a_test.cc:5: Skipped
no GPU

[  SKIPPED ] GpuTest.Adds (0 ms)
[ DISABLED ] A.DISABLED_Hidden
[ RUN      ] Each/B.Fails/0
[  FAILED  ] Each/B.Fails/0, where GetParam() = "x" (12 ms)
[  SKIPPED ] 1 test, listed below:
[  SKIPPED ] GpuTest.Adds
[  FAILED  ] Each/B.Fails/0, where GetParam() = "x"
"""


def test_each_case_of_a_googletest_log_counts_once(tmp_path):
    (tmp_path / "a/b_test").mkdir(parents=True)
    (tmp_path / "a/b_test/test.log").write_text(LOG)
    assert list(bazel_cases("//a:b_test    FAILED in 0.1s\n", tmp_path)) == [
        Case("A.Passes", "passed"),
        Case("GpuTest.Adds", "skipped", "no GPU"),
        Case("A.DISABLED_Hidden", "skipped", "it is disabled"),
        Case("Each/B.Fails/0", "failed"),
    ]


def test_a_target_that_crashes_or_runs_no_case_stands_for_its_cases():
    assert googletest_cases("//a", "[       OK ] A.B (0 ms)", False)[1] == Case("//a", "failed")
    assert googletest_cases("//a", "a.cc:1: Skipped\nwhy\n", True) == [
        Case("//a", "skipped", "why")
    ]
    assert googletest_cases("//a", "", True) == [Case("//a", "skipped", "it ran no case")]


def test_the_report_of_a_real_pytest_run_is_read(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import pytest\n"
        "def test_passes(): assert True\n"
        "def test_fails(): assert False\n"
        "def test_breaks(no_such_fixture): assert True\n"
        "def test_skips(): pytest.skip('why')\n"
        "def test_gives_up(): pytest.xfail('later')\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "--junit-xml=report"], cwd=tmp_path)
    assert list(pytest_cases((tmp_path / "report").read_text())) == [
        Case("test_a.py::test_passes", "passed"),
        Case("test_a.py::test_fails", "failed"),
        Case("test_a.py::test_breaks", "failed"),
        Case("test_a.py::test_skips", "skipped", "why"),
        Case("test_a.py::test_gives_up", "skipped", "later"),
    ]


@pytest.mark.parametrize(
    ("name", "reason", "counts"),
    [
        ("GpuTest.Adds", "no GPU", "1 passed, 0 failed, 1 skipped"),
        ("GpuTest.Adds", "no GPU today", "1 passed, 1 failed"),
        ("CpuTest.Adds", "no GPU", "1 passed, 1 failed"),
    ],
)
def test_a_skip_fails_unless_both_its_name_and_its_reason_are_listed(name, reason, counts, capsys):
    failures = summarize([Case("A.B", "passed"), Case(name, "skipped", reason)], ALLOWED, False)
    assert capsys.readouterr().out.splitlines()[-1] == counts
    assert failures == ("1 failed" in counts)


def test_a_broken_build_is_a_failure():
    assert summarize([], ALLOWED, runner_failed=True) == 1
