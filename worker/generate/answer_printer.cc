#include "worker/generate/answer_printer.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "worker/hub/json_file.h"

namespace traind {

std::string TextOfAnswer(std::span<const int32_t> ids,
                         const Tokenizer& tokenizer) {
  std::string text;
  for (const int32_t id : ids) {
    if (id < tokenizer.size()) text += tokenizer.Decode({&id, 1});
  }
  return text;
}

std::string AsUtf8(std::string_view bytes) {
  return Json::parse(Json(bytes).dump(-1, ' ', /*ensure_ascii=*/false,
                                      Json::error_handler_t::replace))
      .get<std::string>();
}

void AnswerPrinter::AddToken(int32_t id) {
  if (form_ != Form::kStream) return;
  bytes_ += TextOfAnswer({&id, 1}, tokenizer_);
  if (IsUtf8(bytes_) || bytes_.size() > 16) Flush();
}

void AnswerPrinter::Flush() {
  const auto printable = [](std::string* text, std::string_view part) {
    *text += EscapeText(part);
  };
  out_ << absl::StrJoin(absl::StrSplit(bytes_, '\t'), "\t", printable)
       << std::flush;
  bytes_.clear();
}

void AnswerPrinter::Finish(size_t index, const std::vector<int32_t>& prompt,
                           std::span<const int32_t> ids, bool stopped) {
  const std::string text =
      TextOfAnswer(ids.first(ids.size() - stopped), tokenizer_);
  std::string& line = waiting_[index];
  if (form_ == Form::kJson) {
    const Json result = {{"text", text},
                         {"prompt_ids", prompt},
                         {"ids", std::vector(ids.begin(), ids.end())},
                         {"finish_reason", stopped ? "stop" : "length"}};
    line = result.dump(-1, ' ', /*ensure_ascii=*/true,
                       Json::error_handler_t::replace);
  } else if (form_ == Form::kLines) {
    line = EscapeText(absl::StrReplaceAll(
        text, {{"\\", "\\\\"}, {"\n", "\\n"}, {"\t", "\\t"}}));
  }
  Flush();
  for (; waiting_.contains(printed_); ++printed_)
    out_ << waiting_.extract(printed_).mapped() << "\n" << std::flush;
}

}  // namespace traind
