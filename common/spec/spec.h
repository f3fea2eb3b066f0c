// Reads a job spec, and finds the sources and paths in it.
#ifndef COMMON_SPEC_SPEC_H_
#define COMMON_SPEC_SPEC_H_

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/spec/location.h"
#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr std::string_view kBytesTokenizer = "bytes";
inline constexpr std::string_view kAllLinear = "all-linear";
inline constexpr size_t kMaxSpecBytes = 256 << 10;

// Reads, overrides and completes a spec file. Paths in it start at its folder.
// `server_keys` gets the keys of those that were written as server:PATH.
absl::StatusOr<v1::JobSpec> LoadSpec(
    const Path& path, const std::vector<std::string>& overrides,
    std::set<std::string>* server_keys = nullptr);

// Every source, by its key.
std::vector<std::pair<std::string, v1::SourceSpec*>> SourcesOf(
    v1::JobSpec& spec);

struct SpecPath {
  enum class Kind { kModel, kTokenizer, kData, kHistory };

  std::string key;
  std::string* value;
  Kind kind;
};

// Every absolute path.
std::vector<SpecPath> PathsOf(v1::JobSpec& spec);

// Every job:ID.
std::vector<SpecPath> JobsNamedIn(v1::JobSpec& spec);
// For commands that have no coordinator to ask.
absl::Status RefuseJobNames(v1::JobSpec spec);

inline bool IsAuto(const google::protobuf::Value& value) {
  return value.string_value() == "auto";
}
inline bool IsInfinite(const v1::ScheduleSpec& schedule) {
  return schedule.type().starts_with("infinite_");
}
inline bool FromPreAnneal(const v1::ModelSpec& model) {
  return model.checkpoint() == "pre_anneal";
}

// Of a time in a completed spec.
absl::Duration DurationOf(const std::string& time);

// The path without a last .gz, .zst or .zstd.
Path WithoutCompression(Path path);

// The values of a source's `template`.
std::vector<std::string> TemplateNames();

// "Notice: KEY has no effect: WHY"
std::string NoEffectNotice(std::string_view key, std::string_view why);

// New code uses Location instead of these three.
inline constexpr std::string_view kOnServer = "server:";
inline constexpr std::string_view kJobPrefix = "job:";
inline bool IsHubId(std::string_view reference) {
  return Location::Parse(reference).is_hub_id();
}

}  // namespace traind

#endif  // COMMON_SPEC_SPEC_H_
