// The input is the size of the .bin in a byte, and the .idx.

#include <vector>

#include "absl/log/absl_check.h"
#include "worker/data/formats/indexed_tokens.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size == 0) return 0;
  const std::vector<char> bin(static_cast<uint8_t>(data[0]), '\x81');
  const auto tokens = traind::IndexedTokens::Parse({data + 1, size - 1},
                                                   {bin.data(), bin.size()});
  if (!tokens.ok()) return 0;
  int64_t count = 0;
  for (int64_t i = 0; i < tokens->documents(); ++i) {
    count += std::ssize(tokens->Document(i));
  }
  ABSL_CHECK_EQ(count, tokens->array().size());
  return 0;
}
