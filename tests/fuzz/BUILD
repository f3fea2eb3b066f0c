load("@rules_cc//cc:defs.bzl", "cc_library")

# tools/fuzz.sh compiles these and their dependencies again, with Clang's libFuzzer.
[
    cc_library(
        name = name,
        testonly = True,
        srcs = [name + "_fuzzer.cc"],
        deps = [parser],
    )
    for name, parser in {
        "indexed_tokens": "//worker/data/formats",
        "jinja": "//worker/jinja",
        "records": "//worker/data/templates",
        "safetensors": "//worker/model:safetensors",
        "tokenizer": "//worker/tokenizer",
    }.items()
]
