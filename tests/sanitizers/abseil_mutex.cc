// Tells ThreadSanitizer what absl::Mutex does. The prebuilt Abseil was compiled
// without the sanitizer, which would therefore report all data under such a
// mutex as a race. Each function here takes the place of the library's, calls
// it, and declares the order that it creates between threads.

#include <dlfcn.h>

#include <string>

#include "absl/synchronization/mutex.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void __tsan_acquire(void* address);
void __tsan_release(void* address);
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
}
// NOLINTEND(readability-identifier-naming)

#define QUOTE(words) #words
#define QUOTE_EXPANSION(macro) QUOTE(macro)

namespace {

// Calls the library's own function, given its mangled name within Abseil's
// namespace. Its reads are ignored, because it evaluates the conditions of
// other threads at moments when the sanitizer believes the mutex to be free.
template <typename Result, typename... Arguments>
Result CallAbseil(const char* name, Arguments... arguments) {
  const std::string space = QUOTE_EXPANSION(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  const std::string symbol =
      "_ZN4absl" + std::to_string(space.size()) + space + name;
  const auto function = reinterpret_cast<Result (*)(Arguments...)>(
      dlsym(RTLD_NEXT, symbol.c_str()));
  struct IgnoreReads {
    IgnoreReads() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
    ~IgnoreReads() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
  } ignore_reads;
  return function(arguments...);
}

}  // namespace

namespace absl {

using synchronization_internal::KernelTimeout;

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::lock() {
  CallAbseil<void>("5Mutex4lockEv", this);
  __tsan_acquire(this);
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::lock_shared() {
  CallAbseil<void>("5Mutex11lock_sharedEv", this);
  __tsan_acquire(this);
}

bool Mutex::try_lock() {
  const bool locked = CallAbseil<bool>("5Mutex8try_lockEv", this);
  if (locked) __tsan_acquire(this);
  return locked;
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::unlock() {
  __tsan_release(this);
  CallAbseil<void>("5Mutex6unlockEv", this);
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::unlock_shared() {
  __tsan_release(this);
  CallAbseil<void>("5Mutex13unlock_sharedEv", this);
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  const bool met = CallAbseil<bool>(
      "5Mutex14LockWhenCommonERKNS0_9ConditionENS0_"
      "24synchronization_internal13KernelTimeoutEb",
      this, &cond, t, write);
  __tsan_acquire(this);
  return met;
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  __tsan_release(this);
  const bool met = CallAbseil<bool>(
      "5Mutex11AwaitCommonERKNS0_9ConditionENS0_"
      "24synchronization_internal13KernelTimeoutE",
      this, &cond, t);
  __tsan_acquire(this);
  return met;
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  __tsan_release(mutex);
  const bool timed_out = CallAbseil<bool>(
      "7CondVar10WaitCommonEPNS0_5MutexENS0_"
      "24synchronization_internal13KernelTimeoutE",
      this, mutex, t);
  __tsan_acquire(mutex);
  return timed_out;
}

}  // namespace absl
