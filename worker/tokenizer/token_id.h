#ifndef WORKER_TOKENIZER_TOKEN_ID_H_
#define WORKER_TOKENIZER_TOKEN_ID_H_

#include <cmath>
#include <cstdint>
#include "worker/hub/json_file.h"

namespace traind {

inline constexpr int64_t kMaxTokenId = 1 << 24;

// -1 for a number that cannot be an id. Throws if it is no number.
inline int32_t TokenIdOf(const Json& value) {
  const double id = value.get<double>();
  return id >= 0 && id <= kMaxTokenId && id == std::floor(id) ? id : -1;
}

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKEN_ID_H_
