#ifndef TESTS_FAKE_DRIVER_H_
#define TESTS_FAKE_DRIVER_H_

#include <cstdlib>
#include <filesystem>

namespace traind {

// While it lasts, new processes see the GPUs of fake_driver.cc.
class FakeDriver {
 public:
  // Each GPU's GiB, such as "80 40"; and a code with which the driver fails.
  explicit FakeDriver(const char* gpus, const char* error = "") {
    setenv("LD_LIBRARY_PATH",
           std::filesystem::absolute("tests/fake_driver").c_str(), 1);
    setenv("FAKE_GPUS", gpus, 1);
    setenv("FAKE_GPU_ERROR", error, 1);
  }
  FakeDriver(const FakeDriver&) = delete;
  FakeDriver& operator=(const FakeDriver&) = delete;
  ~FakeDriver() { unsetenv("LD_LIBRARY_PATH"); }
};

}  // namespace traind

#endif  // TESTS_FAKE_DRIVER_H_
