// Breaks a rule of clang-tidy on purpose.
#ifndef TOOLS_BAZEL_UNTIDY_H_
#define TOOLS_BAZEL_UNTIDY_H_

struct in_header {};

#endif  // TOOLS_BAZEL_UNTIDY_H_
