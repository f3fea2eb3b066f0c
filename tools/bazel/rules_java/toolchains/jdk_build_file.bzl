"""Bazel loads rules_java in every workspace; traind has no Java."""

JDK_BUILD_TEMPLATE = ""
