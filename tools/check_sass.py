"""Reads the machine code of the CUDA kernels, and fails on what would make them slow.

`make check-sass` gives it the demangled output of `cuobjdump -res-usage -sass` on standard input.
No kernel may use local memory, where the compiler puts an array that it cannot keep in registers.
Every kernel must also have 16-byte loads and stores of global memory, unless it is exempt below.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

# The instructions for global memory. Those without the G take an address of any kind.
GLOBAL = {"loads": ("LDG", "LD"), "stores": ("STG", "ST")}


@dataclass(frozen=True)
class Exemption:
    # A regular expression for the whole of a kernel's name, without namespaces.
    kernels: str
    accesses: tuple[str, ...]
    reason: str


EXEMPTIONS = [
    Exemption("BlockSquaresKernel", ("stores",), "It writes one sum for each block."),
    Exemption("UpdateKernel<.*, true>", ("stores",), "A trial writes two sums for each block."),
    Exemption("SumRunsKernel", ("loads", "stores"), "It adds up one number for each block."),
    Exemption("LayerKernel<DequantizeCall>", ("loads",), "It reads 4 bytes for 16 that it writes."),
    Exemption("LayerKernel<NoiseCall>", ("loads", "stores"), "It runs once in a pass."),
]


@dataclass
class Kernel:
    architecture: str
    name: str
    # Its stack frame and other local memory, for each thread.
    local_bytes: int | None = None
    # Each is split at its dots, as in ("LDG", "E", "128").
    instructions: set[tuple[str, ...]] = field(default_factory=set)

    def has_wide(self, access: str) -> bool:
        return any(name in GLOBAL[access] and "128" in rest for name, *rest in self.instructions)


def short_name(signature: str) -> str:
    name = re.sub(r"(\w+|\(anonymous namespace\))::", "", signature)
    return re.sub(r"^void |\([^()]*\)$", "", name)


def parse(listing: str) -> list[Kernel]:
    kernels: dict[tuple[str, str], Kernel] = {}
    architecture, kernel = "", None
    for line in listing.splitlines():
        if match := re.match(r"arch = (\w+)", line):
            architecture, kernel = match[1], None
        elif match := re.match(r"\s*Function (?:: )?(.*?):?$", line):
            fresh = Kernel(architecture, short_name(match[1]))
            kernel = kernels.setdefault((architecture, match[1]), fresh)
        elif kernel and (match := re.search(r"\bSTACK:(\d+) .*\bLOCAL:(\d+)", line)):
            kernel.local_bytes = int(match[1]) + int(match[2])
        elif kernel and (match := re.match(r"\s*/\*\w+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", line)):
            kernel.instructions.add(tuple(match[1].split(".")))
    return list(kernels.values())


def find_faults(kernels: Sequence[Kernel], exemptions: Sequence[Exemption]) -> Iterator[str]:
    if not kernels:
        yield "The listing has no kernel."
    needed = set()
    for kernel in kernels:
        title = f"{kernel.name} for {kernel.architecture}"
        if kernel.local_bytes is None or not kernel.instructions:
            yield f"{title} lacks its code or its resource usage in the listing."
            continue
        if kernel.local_bytes > 0:
            yield f"{title} has {kernel.local_bytes} bytes of stack or local memory."
        if local := {name for name, *_ in kernel.instructions} & {"LDL", "STL"}:
            yield f"{title} reaches local memory with {' and '.join(sorted(local))}."
        for access in (access for access in GLOBAL if not kernel.has_wide(access)):
            excuses = {
                each
                for each in exemptions
                if access in each.accesses and re.fullmatch(each.kernels, kernel.name)
            }
            needed |= excuses
            if not excuses:
                yield f"{title} has no 16-byte global {access}."
    for each in exemptions:
        if each not in needed:
            yield f"No kernel needs the exemption for {each.kernels}; remove it."


def main() -> None:
    kernels = parse(sys.stdin.read())
    if faults := list(find_faults(kernels, EXEMPTIONS)):
        sys.exit("\n".join([*faults, "The rules and exemptions are in tools/check_sass.py."]))
    architectures = ", ".join(sorted({kernel.architecture for kernel in kernels}))
    names = {kernel.name for kernel in kernels}
    print(f"The code of {len(names)} kernels passes, for {architectures}.")


if __name__ == "__main__":
    main()
