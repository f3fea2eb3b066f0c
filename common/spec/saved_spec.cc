#include "common/spec/saved_spec.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"
#include "common/spec/references.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/spec_values.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kHeading =
    "# traind filled in the keys below, and does so anew if you use --set on "
    "this file.";
// A line that repeated the value would be changed along with it by a search and
// replace, so it has a checksum.
constexpr std::string_view kLegend =
    "# The checksum tells whether you have edited the value, which then stays.";
constexpr std::string_view kMark = "# default ";

// Only these keys can be told from the dots and brackets between their parts.
bool IsPlainKey(std::string_view key) {
  return std::ranges::all_of(key, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_.[]", c);
  });
}

std::string Checksum(std::string_view value) {
  return absl::StrCat(absl::Hex(
      static_cast<uint32_t>(absl::ComputeCrc32c(value)), absl::kZeroPad8));
}

// Returns `spec` with these values, of which an empty one removes its key. A
// key whose section is gone is passed over.
v1::JobSpec WithValues(const v1::JobSpec& spec, const SpecValues& values) {
  Json tree = Json::parse(ToJson(spec));
  for (const auto& [key, value] : values) {
    const Json::json_pointer place(
        "/" + absl::StrReplaceAll(key, {{".", "/"}, {"[", "/"}, {"]", ""}}));
    try {
      if (!tree.contains(place.parent_pointer())) continue;
    } catch (const Json::exception&) {
      // An edited record may have an index that no list can have.
      continue;
    }
    Json& section = tree[place.parent_pointer()];
    if (!section.is_object()) continue;
    section.erase(place.back());
    if (Json::accept(value)) section[place.back()] = Json::parse(value);
  }
  v1::JobSpec changed;
  if (!FromJson(tree.dump(), changed).ok()) return spec;
  // Unlike `lora: {}`, an empty `columns` is no way to ask for anything.
  for (const auto& [key, source] : SourcesOf(changed)) {
    if (source->columns().ByteSizeLong() == 0) source->clear_columns();
  }
  for (v1::TaskSpec& task : *changed.mutable_eval()->mutable_tasks()) {
    if (task.columns().ByteSizeLong() == 0) task.clear_columns();
  }
  return changed;
}

}  // namespace

std::string FormatSavedSpec(const v1::JobSpec& spec, v1::JobSpec given) {
  CopyReferences(spec, given);
  SpecValues filled = ValuesOfSpec(spec);
  SpecValues original = ValuesOfSpec(given);
  for (const auto& [key, value] : original) filled.try_emplace(key);
  std::string text =
      absl::StrCat(FormatSpec(spec), "\n", kHeading, "\n", kLegend, "\n");
  for (const auto& [key, value] : filled) {
    const std::string& before = original[key];
    if (value == before || !IsPlainKey(key)) continue;
    absl::StrAppend(&text, kMark, key, " ", Checksum(value),
                    before.empty() ? "" : " ", before, "\n");
  }
  return text;
}

std::string_view RecordOfDefaults(std::string_view text) {
  const size_t start = text.find(absl::StrCat("\n", kHeading));
  return start == std::string_view::npos ? "" : text.substr(start);
}

v1::JobSpec WithoutDefaults(const v1::JobSpec& saved, std::string_view record) {
  SpecValues present = ValuesOfSpec(saved);
  SpecValues given;
  for (std::string_view line :
       absl::StrSplit(record, absl::ByAnyChar("\r\n"))) {
    if (!absl::ConsumePrefix(&line, kMark)) continue;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::MaxSplits(' ', 2));
    words.resize(3);
    if (IsPlainKey(words[0]) && words[1] == Checksum(present[words[0]]))
      given[words[0]] = words[2];
  }
  return WithValues(saved, given);
}

v1::JobSpec GuessGivenSpec(const v1::JobSpec& stored) {
  const auto complete = [](v1::JobSpec spec) {
    return CompleteSpec(spec).ok() ? ValuesOfSpec(spec) : SpecValues();
  };
  const SpecValues wanted = complete(stored);
  if (wanted.empty()) return stored;
  v1::JobSpec given = stored;
  for (const auto& [key, value] : ValuesOfSpec(stored)) {
    // Each trial reads the whole spec, and a spec may have thousands of
    // sources.
    if (!key.starts_with("trainer.") && !key.starts_with("checkpoint.") &&
        !key.starts_with("model.lora."))
      continue;
    v1::JobSpec without = WithValues(given, {{key, ""}});
    if (complete(without) == wanted) given = std::move(without);
  }
  return given;
}

void CopyReferences(v1::JobSpec spec, v1::JobSpec& given) {
  std::map<std::string, std::string> references;
  for (const SpecPath& reference : ReferencesOf(spec))
    references[reference.key] = *reference.value;
  for (const SpecPath& reference : ReferencesOf(given)) {
    if (!reference.value->empty() && !references[reference.key].empty())
      *reference.value = references[reference.key];
  }
}

void KeepRevisions(const v1::JobSpec& saved, v1::JobSpec& variant) {
  v1::ModelSpec& model = *variant.mutable_model();
  if (model.from() == saved.model().from() && model.revision().empty())
    model.set_revision(saved.model().revision());
  if (model.tokenizer() == saved.model().tokenizer() &&
      model.tokenizer_revision().empty())
    model.set_tokenizer_revision(saved.model().tokenizer_revision());
  const v1::ObjectiveSpec& before = saved.trainer().objective();
  const v1::ObjectiveSpec& now = variant.trainer().objective();
  if (!now.teacher().empty() && now.teacher() == before.teacher() &&
      now.teacher_revision().empty()) {
    variant.mutable_trainer()->mutable_objective()->set_teacher_revision(
        before.teacher_revision());
  }
}

}  // namespace traind
