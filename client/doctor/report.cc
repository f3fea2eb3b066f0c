#include "client/doctor/report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;
using Status = Outcome::Status;

const char* NameOf(Status status) {
  if (status == Status::kOk) return "ok";
  return status == Status::kFailed ? "failed" : "skipped";
}

std::string AsText(const Host& host) {
  const auto space = [](int64_t all, int64_t available) {
    return absl::StrCat(FormatBytes(all), ", of which ", FormatBytes(available),
                        " is available");
  };
  std::vector<std::vector<std::string>> rows = {
      {"traind", kVersion},
      {"System", absl::StrCat(host.system, host.system.empty() ? "" : ", ",
                              "Linux ", host.kernel, ", glibc ", host.glibc)},
      {"NVIDIA driver", host.driver.empty() ? "none found" : host.driver},
      {"Processor", host.processor},
      {"Cores", absl::StrCat(host.cores)},
      {"Instructions", absl::StrJoin(host.instruction_sets, " ")},
      {"Memory", space(host.memory_bytes, host.available_memory_bytes)},
      {"/dev/shm", space(host.shm_bytes, host.available_shm_bytes)}};
  const char* heading = "Environment";
  for (const auto& [name, value] : host.environment)
    rows.push_back(
        {std::exchange(heading, ""), absl::StrCat(name, "=", value)});
  return FormatTable(rows);
}

std::string AsText(const Outcome& outcome) {
  std::string text = absl::StrFormat(
      "%-8s %s: %s", outcome.failed() ? "FAILED" : NameOf(outcome.status),
      outcome.name, outcome.detail);
  if (outcome.status != Status::kSkipped)
    absl::StrAppendFormat(&text, " (%.1f s)", outcome.seconds);
  if (outcome.failed()) {
    for (const std::string_view line :
         absl::StrSplit(outcome.output, '\n', absl::SkipEmpty()))
      absl::StrAppend(&text, "\n         | ", line);
  }
  return Printable(text) + "\n";
}

OrderedJson AsJson(const Host& host, const std::vector<Outcome>& outcomes) {
  OrderedJson versions = {
      {"traind", kVersion},
      {"libtorch", nullptr},
      {"cuda_runtime", nullptr},
      {"nccl", nullptr},
      {"driver",
       host.driver.empty() ? OrderedJson() : OrderedJson(host.driver)},
      {"driver_cuda", nullptr},
      {"system", host.system},
      {"kernel", host.kernel},
      {"glibc", host.glibc}};
  OrderedJson checks = OrderedJson::array();
  for (const Outcome& outcome : outcomes) {
    if (outcome.facts.contains("versions"))
      versions.update(OrderedJson(outcome.facts["versions"]));
    checks.push_back({{"name", outcome.name},
                      {"status", NameOf(outcome.status)},
                      {"detail", Printable(outcome.detail)},
                      {"seconds", outcome.seconds},
                      {"output", outcome.failed() ? outcome.output : ""}});
  }
  return {{"ok", std::ranges::none_of(outcomes, &Outcome::failed)},
          {"versions", versions},
          {"machine",
           {{"processor", host.processor},
            {"cores", host.cores},
            {"instruction_sets", host.instruction_sets},
            {"memory_bytes", host.memory_bytes},
            {"available_memory_bytes", host.available_memory_bytes},
            {"shm_bytes", host.shm_bytes},
            {"available_shm_bytes", host.available_shm_bytes}}},
          {"environment", host.environment},
          {"checks", checks}};
}

}  // namespace

DoctorReport::DoctorReport(Host host, bool json, std::ostream& out)
    : host_(std::move(host)), json_(json), out_(out) {
  if (!json_) out_ << AsText(host_) << "\n" << std::flush;
}

Outcome DoctorReport::Add(const Outcome& outcome) {
  if (!json_) out_ << AsText(outcome) << std::flush;
  return outcomes_.emplace_back(outcome);
}

absl::Status DoctorReport::Finish() {
  const auto count = [&](Status status) {
    return std::ranges::count(outcomes_, status, &Outcome::status);
  };
  if (json_) {
    out_ << AsJson(host_, outcomes_) << "\n";
  } else {
    out_ << "\n"
         << count(Status::kOk) << " passed, " << count(Status::kFailed)
         << " failed, " << count(Status::kSkipped) << " skipped\n";
  }
  if (count(Status::kFailed) == 0) return absl::OkStatus();
  return Failure(
      "not all checks passed; a bug report needs all of this output");
}

}  // namespace traind
