"""Bazel loads rules_java in every workspace; traind has no Java."""

def local_java_repository(**_kwargs):
    pass
