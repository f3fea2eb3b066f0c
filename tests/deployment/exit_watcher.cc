// Preloaded by test_exit.py. Where OpenSSL's cleanup would run at the exit, it
// appends the program's name to a file instead.

#include <dlfcn.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace {

void Report(void* /*argument*/) {
  std::FILE* report = std::fopen(std::getenv("EXIT_WATCHER_REPORT"), "a");
  std::fprintf(report, "%s\n", program_invocation_short_name);
  std::fclose(report);
}

}  // namespace

extern "C" int Register(void (*handler)(void*), void* argument,
                        void* library) asm("__cxa_atexit");

int Register(void (*handler)(void*), void* argument, void* library) {
  const bool is_cleanup = reinterpret_cast<void*>(handler) ==
                          dlsym(RTLD_DEFAULT, "OPENSSL_cleanup");
  const auto next =
      reinterpret_cast<decltype(&Register)>(dlsym(RTLD_NEXT, "__cxa_atexit"));
  return next(is_cleanup ? Report : handler, argument, library);
}
