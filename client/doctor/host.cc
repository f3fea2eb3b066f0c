#include "client/doctor/host.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/fs/file.h"
#include "common/system/hardware.h"

namespace traind {
namespace {

constexpr std::string_view kInstructionSets[] = {
    "avx2", "fma", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16"};

// A variable is shown if its name starts with one of these.
constexpr std::string_view kVariables[] = {"CUBLAS_",
                                           "CUDA_",
                                           "DNNL_",
                                           "GLOO_",
                                           "GOMP_",
                                           "HF_HOME",
                                           "HF_HUB_OFFLINE",
                                           "KMP_",
                                           "LD_LIBRARY_PATH",
                                           "LD_PRELOAD",
                                           "MKL_",
                                           "NCCL_",
                                           "NVIDIA_DRIVER_CAPABILITIES",
                                           "NVIDIA_TF32_OVERRIDE",
                                           "NVIDIA_VISIBLE_DEVICES",
                                           "OMP_",
                                           "ONEDNN_",
                                           "PYTORCH_",
                                           "TMPDIR",
                                           "TORCH_",
                                           "TRAIND_BF16_INSTRUCTIONS",
                                           "XDG_CACHE_HOME"};
constexpr std::string_view kSecretWords[] = {"AUTH", "CRED",   "KEY",
                                             "PASS", "SECRET", "TOKEN"};

// From the file's first line of the form "KEY : VALUE" or KEY="VALUE".
std::string ValueIn(const Path& file, std::string_view key, char separator) {
  const std::string text = ReadFile(file).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(line, absl::MaxSplits(separator, 1));
    if (absl::StripAsciiWhitespace(parts.first) != key) continue;
    const std::string_view value = absl::StripAsciiWhitespace(parts.second);
    return Printable(absl::StripSuffix(absl::StripPrefix(value, "\""), "\""));
  }
  return "";
}

std::map<std::string, std::string> Environment() {
  std::map<std::string, std::string> shown;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string_view, std::string_view> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    const std::string_view name = variable.first, value = variable.second;
    if (std::ranges::none_of(kVariables, [&](std::string_view start) {
          return name.starts_with(start);
        }))
      continue;
    // A URL may hold a password.
    const bool secret =
        absl::StrContains(value, "://") ||
        std::ranges::any_of(kSecretWords, [&](std::string_view word) {
          return absl::StrContainsIgnoreCase(name, word);
        });
    shown[Printable(name)] = secret ? "(hidden)" : Printable(value);
  }
  return shown;
}

}  // namespace

Host Host::Here() {
  utsname names{};
  uname(&names);
  Host host{
      .system = ValueIn("/etc/os-release", "PRETTY_NAME", '='),
      .kernel = Printable(names.release),
      .glibc = gnu_get_libc_version(),
      .driver = Printable(ReadWord("/sys/module/nvidia/version").value_or("")),
      .processor = ValueIn("/proc/cpuinfo", "model name", ':'),
      .cores = CountCores(),
      .memory_bytes = TotalMemoryBytes(),
      .available_memory_bytes = AvailableMemoryBytes(),
      .environment = Environment()};
  const std::set<std::string> flags =
      absl::StrSplit(ValueIn("/proc/cpuinfo", "flags", ':'), ' ');
  for (const std::string_view name : kInstructionSets) {
    if (flags.contains(std::string(name)))
      host.instruction_sets.emplace_back(name);
  }
  std::error_code error;
  const std::filesystem::space_info shm =
      std::filesystem::space("/dev/shm", error);
  if (!error) {
    host.shm_bytes = shm.capacity;
    host.available_shm_bytes = shm.available;
  }
  return host;
}

}  // namespace traind
