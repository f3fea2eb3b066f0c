"""The listings here are model-written, in the form that cuobjdump and c++filt print."""

import pytest
from check_sass import Exemption, find_faults, parse

WIDE = ["LDG.E.128.CONSTANT R4, desc[UR4][R2.64]", "@!P0 STG.E.128 desc[UR4][R2.64], R4"]
COPY = "void traind::kernels::cuda::(anonymous namespace)::Copy<traind::Call, true>(long, float*)"


def listing(kernels, architecture="sm_90", usage="STACK:0 SHARED:0 LOCAL:0"):
    text = f"\nFatbin elf code:\n================\narch = {architecture}\n\nResource usage:\n"
    for name in kernels:
        text += f" Function {name}:\n  REG:40 {usage} CONSTANT[0]:600\n"
    text += f"\n\tcode for {architecture}\n"
    for name, instructions in kernels.items():
        text += f"\t\tFunction : {name}\n"
        for index, instruction in enumerate([*instructions, "EXIT"]):
            text += f"        /*{16 * index:04x}*/    {instruction} ;   /* 0x00000a00ff017b82 */\n"
            text += "                                       /* 0x000fe20000000800 */\n"
    return text


def faults(text, *exemptions):
    return list(find_faults(parse(text), exemptions))


def test_a_kernel_with_wide_loads_and_stores_passes():
    text = listing({COPY: WIDE}) + "\nFatbin ptx code:\n================\narch = sm_90\n"
    assert [kernel.name for kernel in parse(text)] == ["Copy<Call, true>"]
    assert faults(text) == []


@pytest.mark.parametrize(
    "instruction", ["LDL R0, [R1]", "@P1 STL.128 [R1], R4", "@!UP0 LDL.LU.64 R2, [R1]"]
)
def test_an_access_to_local_memory_fails(instruction):
    (fault,) = faults(listing({COPY: [*WIDE, instruction]}))
    assert "Copy<Call, true> for sm_90 reaches local memory" in fault


@pytest.mark.parametrize("usage", ["STACK:32 SHARED:0 LOCAL:0", "STACK:0 SHARED:0 LOCAL:32"])
def test_a_stack_frame_fails(usage):
    (fault,) = faults(listing({COPY: WIDE}, usage=usage))
    assert "32 bytes" in fault


@pytest.mark.parametrize(
    "instructions, access",
    [
        (["LDG.E.64 R4, [R2.64+0x128]", "LDS.128 R4, [R0]", WIDE[1]], "loads"),
        (["LDG.E.LTC128B R4, [R2.64]", WIDE[1]], "loads"),
        ([WIDE[0], "STG.E.U16 [R2.64], R4", "STS.128 [R0], R4"], "stores"),
    ],
)
def test_narrow_accesses_fail(instructions, access):
    assert faults(listing({"Good(long)": WIDE, "New(long)": instructions})) == [
        f"New for sm_90 has no 16-byte global {access}."
    ]


def test_each_architecture_is_judged_alone():
    text = listing({COPY: WIDE[:1]}, "sm_75") + listing({COPY: WIDE})
    assert faults(text) == ["Copy<Call, true> for sm_75 has no 16-byte global stores."]


def test_an_exemption_covers_only_its_kernels_and_accesses():
    exemption = Exemption("Sum", ("stores",), "It writes one number.")
    assert faults(listing({"Sum(long)": WIDE[:1]}), exemption) == []
    assert faults(
        listing({"Sum(long)": ["STL [R1], R0"], "SumAll(long)": WIDE[:1]}), exemption
    ) == [
        "Sum for sm_90 reaches local memory with STL.",
        "Sum for sm_90 has no 16-byte global loads.",
        "SumAll for sm_90 has no 16-byte global stores.",
    ]


def test_an_exemption_that_is_not_needed_fails():
    (fault,) = faults(listing({"Sum(long)": WIDE}), Exemption("Sum", ("stores",), ""))
    assert "remove it" in fault


@pytest.mark.parametrize(
    "text", ["", listing({COPY: WIDE}, usage=""), listing({COPY: WIDE}).split("code for")[0]]
)
def test_a_listing_that_is_not_understood_fails(text):
    assert len(faults(text)) == 1
