#ifndef WORKER_TOKENIZER_TOKEN_ID_H_
#define WORKER_TOKENIZER_TOKEN_ID_H_

#include <cmath>
#include <cstdint>
#include "worker/hub/json_file.h"

namespace traind {

inline constexpr int64_t kMaxTokenId = 1 << 24;

// Returns the value as a token id, or -1 if it is not an integer from 0 to
// kMaxTokenId. It throws if the value is not a number.
inline int32_t TokenIdOf(const Json& value) {
  const double id = value.get<double>();
  return id >= 0 && id <= kMaxTokenId && id == std::floor(id) ? id : -1;
}

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKEN_ID_H_
