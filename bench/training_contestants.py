"""Who takes part in training.py, and which of them suit a machine."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass

PRECISIONS = ["fp32", "bf16_mixed", "bf16"]
PEER_PRECISIONS = ["fp32", "autocast", "bf16"]
LAYOUTS = ["padded", "flattened", "varlen", "flex"]
MODES = ["eager", "compiled"]
BF16_FLAGS = {"avx512_bf16": "AVX512-BF16", "amx_bf16": "AMX"}


@dataclass(frozen=True)
class Processor:
    name: str
    bf16_instructions: tuple[str, ...]

    @staticmethod
    def of(cpuinfo: str) -> "Processor":
        fields = dict(re.findall(r"^(.*?)\s*: (.*)$", cpuinfo, re.MULTILINE))
        # A virtual machine's name often leaves out the generation.
        name = f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
        flags = fields["flags"].split()
        return Processor(name, tuple(text for flag, text in BF16_FLAGS.items() if flag in flags))

    def __str__(self) -> str:
        return f"{self.name}, with {' and '.join(self.bf16_instructions) or 'no bf16 instructions'}"


@dataclass(frozen=True)
class Traind:
    precision: str
    optimizer: str

    def __str__(self) -> str:
        return f"traind {self.precision} {self.optimizer}"


@dataclass(frozen=True)
class Peer:
    precision: str
    layout: str
    mode: str

    def __str__(self) -> str:
        return "-".join(astuple(self))


Contestant = Traind | Peer


def product_precision(one: Contestant, device: str, processor: Processor) -> str:
    """Without bf16 instructions, products of bf16 numbers are done in fp32."""
    native = device == "cuda" or processor.bf16_instructions
    return "bf16" if native and one.precision != "fp32" else "fp32"


def default_precisions(device: str, processor: Processor) -> list[str]:
    if device == "cuda":
        return ["bf16_mixed"]
    # Without the instructions, bf16_mixed is there to show that it is no slower than fp32.
    return PRECISIONS if processor.bf16_instructions else ["fp32", "bf16_mixed"]


def select_peers(patterns: Sequence[str] | None, device: str, processor: Processor) -> list[Peer]:
    """A pattern is words joined by hyphens, such as `bf16-padded-compiled` or `eager`.

    Where it names no precision, layout or mode, it stands for all that suit the machine, and
    None stands for all peers that do.
    """
    if device == "cuda":
        suited = [["autocast", "bf16"], LAYOUTS, MODES]
    else:
        # PyTorch's bf16 products are unusably slow without the instructions, and a CPU cannot
        # train with flex attention.
        precisions = PEER_PRECISIONS if processor.bf16_instructions else ["fp32"]
        suited = [precisions, [layout for layout in LAYOUTS if layout != "flex"], MODES]
    known = [PEER_PRECISIONS, LAYOUTS, MODES]
    peers: list[Peer] = []
    for words in [[]] if patterns is None else [pattern.split("-") for pattern in patterns]:
        if unknown := set(words).difference(*known):
            choices = ", ".join(itertools.chain(*known))
            raise ValueError(f"'{min(unknown)}' is none of {choices}")
        chosen = [
            [word for word in every if word in words] or default
            for every, default in zip(known, suited, strict=True)
        ]
        peers += itertools.starmap(Peer, itertools.product(*chosen))
    return list(dict.fromkeys(peers))
