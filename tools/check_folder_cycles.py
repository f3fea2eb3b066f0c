"""Fails if folders of C++ code include each other in a cycle.

The arguments are the files to read, as paths from the repository's root. Tests are left out,
because a test may use code from any folder. A subfolder counts as a folder of its own.
"""

import re
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

TEST_CODE = re.compile(r"^tests/|/testing/|_test\.(cc|h)$|/test_[^/]*$")
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)

# Maps a folder to the folders that it uses, each with one include that shows the use.
Graph = dict[str, dict[str, str]]


def folder_graph(sources: Mapping[str, str]) -> Graph:
    """Returns the dependencies between folders, given each file's path and text."""
    graph: Graph = {}
    for path, text in sorted(sources.items()):
        if TEST_CODE.search(path):
            continue
        folder = str(PurePosixPath(path).parent)
        for header in INCLUDE.findall(text):
            used = str(PurePosixPath(header).parent)
            if header in sources and used != folder:
                graph.setdefault(folder, {}).setdefault(used, f"{path} includes {header}")
    return graph


def shortest_cycle(graph: Graph, start: str) -> list[str]:
    """Returns the includes along the shortest way from a folder back to itself, or none."""
    queue: deque[tuple[str, list[str]]] = deque([(start, [])])
    seen = set()
    while queue:
        folder, way = queue.popleft()
        for used, include in graph.get(folder, {}).items():
            if used == start:
                return [*way, include]
            if used not in seen:
                seen.add(used)
                queue.append((used, [*way, include]))
    return []


def find_cycles(sources: Mapping[str, str]) -> list[list[str]]:
    """Returns a cycle through each folder that lies on one, without repeats."""
    graph = folder_graph(sources)
    cycles: dict[frozenset[str], list[str]] = {}
    for folder in graph:
        if cycle := shortest_cycle(graph, folder):
            cycles.setdefault(frozenset(cycle), cycle)
    return list(cycles.values())


def main() -> int:
    cycles = find_cycles({path: Path(path).read_text() for path in sys.argv[1:]})
    for cycle in cycles:
        print("These folders depend on each other in a cycle:", *cycle, sep="\n  ", file=sys.stderr)
    return int(bool(cycles))


if __name__ == "__main__":
    sys.exit(main())
