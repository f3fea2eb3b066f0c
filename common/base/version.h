#ifndef COMMON_BASE_VERSION_H_
#define COMMON_BASE_VERSION_H_

namespace traind {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace traind

#endif  // COMMON_BASE_VERSION_H_
