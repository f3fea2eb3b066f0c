#include "common/spec/source_spec.h"

#include <iconv.h>

#include <cstdint>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/time/civil_time.h"
#include "common/spec/choices.h"
#include "common/spec/dataset_url.h"
#include "common/spec/location.h"
#include "common/spec/s3_url.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

bool CanNameData(std::string_view reference) {
  const Location location = Location::Parse(reference);
  return location.is_absolute_path() || location.is_supported_url();
}

// iconv would take an empty name as the locale's encoding, and a suffix such as
// //IGNORE as leave to drop bytes. Neither is the name of an encoding.
bool IsEncoding(const std::string& name) {
  if (name.empty() || absl::StrContains(name, '/')) return false;
  iconv_t converter = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) return false;
  iconv_close(converter);
  return true;
}

// A template replaces one side's column, and the other side may be detected.
void CheckColumnsBesideTemplates(const std::string& key,
                                 const v1::SourceSpec& source, Checker& check) {
  const v1::Columns& columns = source.columns();
  const bool prompt = !source.prompt().empty();
  const bool response = !source.response().empty();
  for (const auto& [name, column, replaced_by_prompt, replaced_by_response] :
       {std::tuple("prompt", &columns.prompt(), true, false),
        {"input", &columns.input(), true, false},
        {"response", &columns.response(), false, true},
        {"chosen", &columns.chosen(), false, true},
        {"rejected", &columns.rejected(), false, true},
        {"messages", &columns.messages(), true, true},
        {"text", &columns.text(), true, true},
        {"input_ids", &columns.input_ids(), true, true},
        {"labels", &columns.labels(), true, true}}) {
    const bool by_prompt = prompt && replaced_by_prompt;
    check.Require(
        column->empty() || !(by_prompt || (response && replaced_by_response)),
        absl::StrCat(key, ".", name),
        absl::StrCat("cannot go with the template `",
                     by_prompt ? "prompt" : "response",
                     "`; read the column in that, as {{ NAME }}"));
  }
  check.Require(
      columns.chosen().empty() == columns.rejected().empty() &&
          (columns.chosen().empty() ||
           (columns.response().empty() && columns.label().empty())),
      key,
      "a pair needs `chosen` and `rejected`, and takes neither `response` nor "
      "`label`");
  check.Require(prompt || columns.input().empty() || !columns.prompt().empty(),
                key + ".input", "needs `columns.prompt`");
}

void CheckColumns(const std::string& key, const v1::Columns& columns,
                  Checker& check) {
  if (!columns.chosen().empty() || !columns.rejected().empty()) {
    check.Require(
        !columns.chosen().empty() && !columns.rejected().empty() &&
            columns.response().empty() && columns.label().empty() &&
            (columns.prompt().empty() || columns.messages().empty()) &&
            (!columns.prompt().empty() || columns.input().empty()),
        key,
        "a pair needs `chosen` and `rejected`, and takes `prompt` or "
        "`messages`, but neither `response` nor `label`");
    return;
  }
  const bool prompt = !columns.prompt().empty();
  const bool ids = !columns.input_ids().empty();
  const int shapes =
      prompt + ids + !columns.text().empty() + !columns.messages().empty();
  // These keys may stand alone, and the shape is then detected.
  const bool adjusts = !columns.ignore().empty() || !columns.system().empty() ||
                       !columns.label().empty() || !columns.reasoning().empty();
  check.Require((shapes == 1 || (shapes == 0 && adjusts)) &&
                    prompt != columns.response().empty() &&
                    (prompt || columns.input().empty()),
                key,
                "needs `prompt` with `response`, or `messages`, or `text`, or "
                "`input_ids`");
  check.Require(ids || columns.labels().empty(), key + ".labels",
                "needs `columns.input_ids`");
}

void CheckTemplate(const std::string& key, const v1::SourceSpec& source,
                   Checker& check) {
  const std::string& name = source.template_();
  if (IsTemplateFile(name)) {
    check.Require(Location::Parse(name).is_absolute_path() || IsS3Url(name),
                  key + "template", "must be absolute");
  } else {
    check.OneOfOrUnset(key + "template", name, TemplateNames());
  }
  check.Require(name.empty() || !source.has_roles(), key + "roles",
                "cannot go with `template`");
  absl::CivilDay day;
  check.Require(source.template_date().empty() ||
                    (absl::ParseCivilTime(source.template_date(), &day) &&
                     day.year() >= 1 && day.year() <= 9999),
                key + "template_date", "must be a date such as 2026-01-31");
}

void CheckDataSet(const std::string& key, const v1::SourceSpec& source,
                  Checker& check) {
  check.OneLine(key + "subset", source.subset());
  check.OneLine(key + "split", source.split());
  check.Require(
      source.split().find_first_of("[+") == std::string::npos, key + "split",
      "must be the name of one split, or `all`; to hold out a part, set "
      "`eval_fraction`, and to join splits, give each a source");
  for (const auto& [name, reference] :
       {std::pair("path", source.path()), {"labels", source.labels()}}) {
    if (Location::Parse(reference).scheme() != kHubScheme) continue;
    const absl::Status parsed = DatasetUrl::Parse(reference).status();
    check.Require(parsed.ok(), key + name, parsed.message());
  }
}

void CheckEncoding(std::string_view key, const std::string& name,
                   Checker& check) {
  check.OneLine(key, name);
  check.Require(IsEncoding(name), key,
                absl::StrCat("unknown encoding '", name,
                             "'; use a name that iconv knows, such as utf-8, "
                             "utf-16, latin1, cp1250 or shift_jis"));
}

}  // namespace

void CheckSource(const std::string& key, const v1::SourceSpec& source,
                 Checker& check) {
  check.Require(!source.path().empty(), key + "path", "is required");
  check.Require(CanNameData(source.path()), key + "path", "must be absolute");
  // A NUL would end the path early, after it was checked.
  check.OneLine(key + "path", source.path());
  check.OneLine(key + "labels", source.labels());
  check.OneLine(key + "name", source.name());
  CheckDataSet(key, source, check);
  if (source.has_weight()) check.Positive(key + "weight", source.weight());
  if (!source.prompt().empty() || !source.response().empty()) {
    CheckColumnsBesideTemplates(key + "columns", source, check);
  } else if (source.has_columns()) {
    CheckColumns(key + "columns", source.columns(), check);
  }
  check.Require(source.labels().empty() || source.train_on().empty(),
                key + "train_on", "cannot go with `labels`, which decide it");
  check.Require(source.labels().empty() || CanNameData(source.labels()),
                key + "labels", "must be absolute");
  if (source.has_encoding())
    CheckEncoding(key + "encoding", source.encoding(), check);
  CheckTemplate(key, source, check);
  check.OneOfOrUnset(key + "train_on", source.train_on(),
                     ChoiceNames<TrainOn>());
  check.OneOfOrUnset(key + "sample", source.sample(),
                     ChoiceNames<SampleKind>());
  check.Between(key + "offset", source.offset(), 0, 1e15);
  check.BelowOne(key + "eval_fraction", source.eval_fraction());
}

}  // namespace traind
