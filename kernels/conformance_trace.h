// Lets the checks of conformance.h say which case failed.
#ifndef KERNELS_CONFORMANCE_TRACE_H_
#define KERNELS_CONFORMANCE_TRACE_H_

#include <sstream>
#include <string>

#include "kernels/conformance.h"

namespace traind::kernels {

// While a Trace is alive, its arguments are put before the message of any
// failure that Fail reports on this thread, as with GoogleTest's SCOPED_TRACE.
class Trace {
 public:
  template <typename... Parts>
  explicit Trace(const Parts&... parts) : before_(current_.size()) {
    std::ostringstream text;
    (text << ... << parts) << ", ";
    current_ += text.str();
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { current_.resize(before_); }

  template <typename... Parts>
  [[noreturn]] static void Fail(const Parts&... parts) {
    std::ostringstream text;
    ((text << current_) << ... << parts);
    throw Mismatch(text.str());
  }

 private:
  static inline thread_local std::string current_;
  size_t before_;
};

}  // namespace traind::kernels

#endif  // KERNELS_CONFORMANCE_TRACE_H_
