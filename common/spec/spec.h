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
// Names the source, and the held-out set, that `replay.generate` makes.
inline constexpr char kGeneratedSource[] = "generated";
inline constexpr char kTeacherKey[] = "trainer.objective.teacher";
// Numbers the latest rules by which files become tokens.
inline constexpr int kReaderVersion = 3;
inline constexpr size_t kMaxSpecBytes = 256 << 10;

// Reads a spec file, applies `overrides` and fills in the defaults. Relative
// paths start at the file's folder. `server_keys` receives the keys of the
// paths that were written as server:PATH.
absl::StatusOr<v1::JobSpec> LoadSpec(
    const Path& path, const std::vector<std::string>& overrides,
    std::set<std::string>* server_keys = nullptr);

// Returns every data source of the spec, each with its key.
std::vector<std::pair<std::string, v1::SourceSpec*>> SourcesOf(
    v1::JobSpec& spec);

struct SpecPath {
  enum class Kind { kModel, kTokenizer, kData, kHistory };

  std::string key;
  std::string* value;
  Kind kind;
};

// Returns every reference in the spec that is an absolute path.
std::vector<SpecPath> PathsOf(v1::JobSpec& spec);

// Returns every reference in the spec that has the form job:ID.
std::vector<SpecPath> JobsNamedIn(v1::JobSpec& spec);
// Fails if the spec has a job:ID. Commands that have no coordinator to resolve
// one call this.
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

// Parses a time from a completed spec, such as "1h30m". An empty or invalid one
// gives an infinite duration.
absl::Duration DurationOf(const std::string& time);

// Returns the path without a final .gz, .zst or .zstd.
Path WithoutCompression(Path path);

// Returns the names of the built-in chat templates.
std::vector<std::string> TemplateNames();

// Returns true if the value of a `template` names a file, and so neither a
// built-in template nor a misspelling of one.
bool IsTemplateFile(std::string_view value);

// Returns true if files must become tokens by the rules of `reader_version` 1,
// because a job that began under those rules is resumed or replayed.
inline bool IsFirstReader(const v1::DataSpec& data) {
  return data.reader_version() == 1;
}

// Returns true if an answer may be an object or any list. An earlier job may
// have skipped such records as bad, and must do so again.
inline bool ReadsJsonAnswers(const v1::DataSpec& data) {
  return !data.has_reader_version() || data.reader_version() >= 3;
}

// Returns "Notice: KEY has no effect: WHY".
std::string NoEffectNotice(std::string_view key, std::string_view why);

}  // namespace traind

#endif  // COMMON_SPEC_SPEC_H_
