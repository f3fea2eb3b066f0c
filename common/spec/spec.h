// A job spec's defaults, rules and paths.
#ifndef COMMON_SPEC_SPEC_H_
#define COMMON_SPEC_SPEC_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr std::string_view kBytesTokenizer = "bytes";
inline constexpr int64_t kDefaultReplaySeed = 1234;
inline constexpr int64_t kDefaultEvalTokens = 10'000'000;

// Reads, overrides and completes a spec file. Paths in it start at its folder.
absl::StatusOr<v1::JobSpec> LoadSpec(const Path& path,
                                     const std::vector<std::string>& overrides);

// Fills in each default that depends on neither the model nor the machine, and
// checks every key. Doing it twice changes nothing. Errors are INVALID_ARGUMENT
// and start with the key.
absl::Status CompleteSpec(v1::JobSpec& spec);

// Settles `resources` in a completed spec, and the defaults that follow from
// them, for a machine with `gpus` GPUs.
absl::Status SettleResources(int gpus, v1::JobSpec& spec);

// The path without a last .gz, .zst or .zstd.
Path WithoutCompression(Path path);

// The values of a source's `template`.
std::vector<std::string> TemplateNames();

// "Notice: KEY has no effect: WHY"
std::string NoEffectNotice(std::string_view key, std::string_view why);

// Whether a `model.from` or `model.tokenizer` is NAME or OWNER/NAME.
bool IsHubId(std::string_view reference);

}  // namespace traind

#endif  // COMMON_SPEC_SPEC_H_
