import subprocess
import sys

import check_folder_cycles
import pytest
from check_folder_cycles import find_cycles


def sources(includes):
    """Returns files that have these includes. A header that is only included is empty."""
    empty = {header: "" for headers in includes.values() for header in headers}
    return empty | {
        path: "".join(f'#include "{header}"\n' for header in headers)
        for path, headers in includes.items()
    }


def test_layers_and_includes_within_a_folder_pass():
    includes = {"a/x.cc": ["a/x.h", "b/x.h", "c/x.h"], "b/x.h": ["d/x.h"], "c/x.h": ["d/x.h"]}
    assert find_cycles(sources(includes)) == []


def test_a_cycle_of_folders_is_found_though_no_file_is_in_a_cycle():
    includes = {"a/x.cc": ["b/x.h"], "b/y.cc": ["c/x.h"], "c/y.cc": ["a/y.h"], "d/x.cc": ["a/y.h"]}
    assert find_cycles(sources(includes)) == [
        ["a/x.cc includes b/x.h", "b/y.cc includes c/x.h", "c/y.cc includes a/y.h"]
    ]


def test_a_subfolder_is_a_folder_and_every_cycle_is_named():
    includes = {"a/x.h": ["a/b/x.h"], "a/b/y.h": ["a/y.h"], "c/x.h": ["d/x.h"], "d/y.h": ["c/y.h"]}
    assert len(find_cycles(sources(includes))) == 2


@pytest.mark.parametrize("test_file", ["b/x_test.cc", "b/test_rig.h"])
def test_tests_may_include_anything(test_file):
    assert find_cycles(sources({"a/x.cc": ["b/x.h"], test_file: ["a/x.h"]})) == []


def test_comments_and_the_headers_of_libraries_do_not_count():
    files = sources({"a/x.cc": ["b/x.h"]})
    files |= {"a/x.h": "", "b/x.h": '// #include "a/x.h"\n#include "a/library.h"\n'}
    assert find_cycles(files) == []


def test_the_command_fails_and_names_the_includes(tmp_path):
    files = sources({"a/x.h": ["b/x.h"], "b/x.h": ["a/x.h"]})
    for path, text in files.items():
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(text)
    command = [sys.executable, check_folder_cycles.__file__, *files]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "b/x.h includes a/x.h" in result.stderr
