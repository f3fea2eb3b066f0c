// The input is a tokenizer.json, a NUL, and a text.

#include <simdjson.h>

#include <algorithm>

#include "absl/log/absl_check.h"
#include "absl/strings/str_split.h"
#include "worker/tokenizer/tokenizer.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using traind::Tokenizer;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(std::string_view(data, size), absl::MaxSplits('\0', 1));
  const auto tokenizer = Tokenizer::FromJson(parts.first, "input");
  if (!tokenizer.ok() || !simdjson::validate_utf8(parts.second)) return 0;
  traind::WordCache cache;
  std::vector<int32_t> cold, warm;
  std::vector<size_t> ends;
  constexpr auto kAfter = Tokenizer::After::kNothing;
  tokenizer->Encode(parts.second, kAfter, cache, cold).IgnoreError();
  if (!tokenizer->EncodeWithOffsets(parts.second, kAfter, cache, warm, ends)
           .ok())
    return 0;
  ABSL_CHECK(cold == warm);
  ABSL_CHECK(ends.size() == warm.size() && std::ranges::is_sorted(ends));
  for (const int32_t id : cold) ABSL_CHECK(id >= 0 && id < tokenizer->size());
  tokenizer->Decode(cold);
  return 0;
}
