"""Bazel loads rules_java in every workspace; traind has no Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
