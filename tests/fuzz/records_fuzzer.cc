// The input is read as CSV, as TSV, as JSON and as text, and each conversation
// is written in every form.

#include <simdjson.h>

#include "absl/log/absl_check.h"
#include "worker/data/formats/files.h"
#include "worker/data/templates/form.h"

namespace traind {
namespace {

absl::Status Visit(Place place, const absl::StatusOr<Record>& record) {
  static const ChatForm* const kForms[] = {
      AffixForm({.trim = true}).release(), QwenForm({"qwen3"}).release(),
      Llama31Form().release(), MistralToolsForm(/*spaced=*/true).release()};
  ABSL_CHECK_GT(place.line, 0);
  if (!record.ok()) return absl::OkStatus();
  ABSL_CHECK(simdjson::validate_utf8(record->text));
  for (const ChatForm* form : kForms) {
    if (record->turns.empty() || !form->Check(*record).ok()) continue;
    for (const Stretch& stretch : form->Render(*record).stretches) {
      ABSL_CHECK(simdjson::validate_utf8(stretch.context + stretch.answer));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  for (const char* name : {"a.csv", "a.tsv", "a.json", "a.txt"}) {
    if (const auto format = traind::DetectFormat(name, {data, size});
        format == traind::FileFormat::kParquet ||
        format == traind::FileFormat::kArrow) {
      return 0;
    }
    traind::ReadRecords(name, {data, size}, {}, traind::Visit).IgnoreError();
  }
  return 0;
}
