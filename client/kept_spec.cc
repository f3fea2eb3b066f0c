#include "client/kept_spec.h"

#include <string_view>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/http/json.h"
#include "common/job/kept_inputs.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

// Returns where the comments and blank lines at the end of `text` start.
size_t StartOfLastComments(std::string_view text) {
  size_t start = text.size();
  while (start > 1) {
    const size_t line = text.rfind('\n', start - 2) + 1;
    if (text[line] != '#' && text[line] != '\n') break;
    start = line;
  }
  return start;
}

// Returns the path of the base that the folder's adapter names, if it has one.
std::string LocalBaseOf(const OutputFolder& output) {
  const Json config =
      Json::parse(ReadFile(output.adapter() / kAdapterConfigFile).value_or(""),
                  nullptr, false);
  const std::string base =
      config.is_object() ? TextAt(config, "/base_model_name_or_path") : "";
  return base.starts_with('/') ? base : "";
}

}  // namespace

absl::StatusOr<std::vector<std::string>> PointSpecAtCopies(
    const OutputFolder& output) {
  std::vector<std::string> notices;
  if (!Exists(output.spec())) return notices;
  ASSIGN_OR_RETURN(const KeptIndex index, ReadKeptIndex(output));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(output.spec()));
  const size_t comments = StartOfLastComments(text);
  absl::StatusOr<v1::JobSpec> spec =
      ParseSpec(text.substr(0, comments), output.spec().string());
  // A later release's spec may have keys that this one would lose.
  if (!spec.ok()) return notices;
  std::vector<std::string> missing;
  bool changed = false;
  for (const SpecPath& path : PathsOf(*spec)) {
    if (const auto copy = index.find(path.key); copy != index.end()) {
      // Without the dot, the path could be taken for a hub id.
      *path.value = "./" + copy->second;
      changed = true;
    } else {
      missing.push_back(absl::StrCat(path.key, " (", *path.value, ")"));
    }
  }
  if (const std::string base = LocalBaseOf(output); index.contains(base)) {
    notices.push_back(absl::StrCat(
        "Notice: trainctl finds the adapter's base in the download; give other "
        "tools its folder ",
        index.at(base)));
  } else if (!base.empty()) {
    missing.push_back(absl::StrCat("the adapter's base (", base, ")"));
  }
  if (!missing.empty()) {
    notices.push_back(absl::StrCat(
        "Notice: the download lacks ", absl::StrJoin(missing, ", "),
        ", as a job keeps only inputs of up to ", FormatBytes(kMostKeptBytes),
        "; keep your own files, because `delete` removes a job's uploads"));
  }
  if (changed) {
    RETURN_IF_ERROR(WriteFileAtomically(
        output.spec(), FormatSpec(*spec) + text.substr(comments)));
  }
  return notices;
}

}  // namespace traind
