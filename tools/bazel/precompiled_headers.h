// The library headers that with_precompiled_headers.sh compiles ahead of time.
// That script defines a WITH_ macro for each library that a source includes.

// Under a sanitizer, the headers of Abseil and protobuf would change the layout
// of their classes, and mark parts of them as unusable. The prebuilt libraries
// do neither, so their headers must not learn of the sanitizer.
#include "absl/base/config.h"
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"

#ifdef WITH_PROTOBUF
#include "google/protobuf/generated_message_reflection.h"
#include "google/protobuf/generated_message_tctable_decl.h"
#include "google/protobuf/map_field.h"
#include "google/protobuf/message.h"
#include "google/protobuf/struct.pb.h"
#endif

#ifdef WITH_GRPC
#include <grpcpp/grpcpp.h>
#endif

#ifdef WITH_LIBTORCH
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#endif

#ifdef WITH_GTEST
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#endif
