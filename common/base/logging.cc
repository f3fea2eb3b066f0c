#include "common/base/logging.h"

#include "absl/base/call_once.h"
#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"

namespace traind {

void InitLogging() {
  // Abseil aborts if it is initialized twice.
  static absl::once_flag once;
  absl::call_once(once, [] {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  });
}

}  // namespace traind
