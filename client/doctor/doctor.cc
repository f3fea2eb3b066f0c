// Which checks a machine gets, and in what order. worker/doctor carries out
// those that need LibTorch.

#include "client/doctor/doctor.h"

#include <algorithm>
#include <future>
#include <iostream>

#include "client/doctor/report.h"
#include "client/doctor/tiny_job.h"
#include "common/fs/folders.h"
#include "common/system/interrupts.h"

namespace traind {
namespace {

using Arguments = std::vector<std::string>;

class Doctor {
 public:
  Doctor(const CheckRunner& runner, DoctorReport& report)
      : runner_(runner), report_(report) {}

  void Examine() {
    const int gpus = CountUsableGpus();
    report_.Add(InWorker("cpu", {"device"}));
    report_.Add(InWorker("kernels on cpu", {"kernels"}));
    const std::vector<Outcome> devices = OnEachGpu(gpus, "", "device");
    OnEachGpu(gpus, "kernels on ", "kernels");

    if (gpus > 0) CheckCollectives("NCCL", gpus, gpus);
    // Ranks that share a GPU use Gloo, as those on a CPU do.
    if (gpus < 2) CheckCollectives("Gloo", 2, gpus);

    const int batch_size = std::max(4, gpus);
    const Outcome reference = report_.Add(
        CheckTinyJob(runner_, {"cpu", 1, "fp32", batch_size}, nullptr));
    TinyJob job{gpus > 0 ? "cuda" : "cpu", gpus > 0 ? gpus : 2, "fp32",
                batch_size};
    report_.Add(CheckTinyJob(runner_, job, &reference));
    job.precision = "bf16_mixed";
    const bool bf16 = std::ranges::all_of(devices, [](const Outcome& device) {
      return device.facts.value("bf16", true);
    });
    report_.Add(
        bf16 ? CheckTinyJob(runner_, job, &reference)
             : Outcome::Skipped("bf16_mixed job",
                                "it needs compute capability 8.0 or later; set "
                                "`trainer.precision: fp32` in your jobs"));
  }

 private:
  Outcome InWorker(const std::string& name, Arguments arguments) const {
    arguments.insert(arguments.begin(), {"traind-worker", "check"});
    return runner_.Run(name, std::move(arguments));
  }

  // If there are none, the report says why.
  int CountUsableGpus() {
    const Outcome libraries = report_.Add(InWorker("libraries", {"libraries"}));
    const Outcome driver = report_.Add(InWorker("driver", {"driver"}));
    const int gpus = driver.facts.value("gpus", 0);
    std::string why_not;
    if (!libraries.ok() || !driver.ok()) {
      why_not = "a check above failed";
    } else if (gpus == 0) {
      why_not = "there is no GPU";
    } else if (!libraries.facts.value("cuda", false)) {
      why_not =
          "this build has no CUDA; run `make build FLAVOR=cuda`, or set "
          "`resources.device: cpu` in your jobs";
    } else {
      return gpus;
    }
    report_.Add(Outcome::Skipped("cuda", why_not));
    return 0;
  }

  // All at once, as CUDA takes seconds to start in each process.
  std::vector<Outcome> OnEachGpu(int gpus, const std::string& prefix,
                                 const std::string& check) {
    std::vector<std::future<Outcome>> running(gpus);
    for (int gpu = 0; gpu < gpus; ++gpu) {
      running[gpu] = std::async(std::launch::async, [&, gpu] {
        return InWorker(absl::StrCat(prefix, "cuda:", gpu),
                        {check, "--gpu", absl::StrCat(gpu)});
      });
    }
    std::vector<Outcome> outcomes(gpus);
    for (int gpu = 0; gpu < gpus; ++gpu)
      outcomes[gpu] = report_.Add(running[gpu].get());
    return outcomes;
  }

  void CheckCollectives(const std::string& backend, int ranks, int gpus) {
    report_.Add(
        InWorker(backend, {"collectives", "--ranks", absl::StrCat(ranks),
                           "--gpus", absl::StrCat(gpus)}));
  }

  const CheckRunner& runner_;
  DoctorReport& report_;
};

}  // namespace

absl::Status DoctorCommand(const std::string& timeout, bool json) {
  CheckRunner runner;
  if (!absl::ParseDuration(timeout, &runner.timeout) ||
      runner.timeout <= absl::ZeroDuration())
    return BadSpec("--timeout: expected a time such as 30s or 5m");
  HoldInterrupts();
  ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  runner.folder = std::filesystem::absolute(folder->path());
  const InterruptWatcher watcher([] { return false; },
                                 [&] { RemoveAll(runner.folder); });
  DoctorReport report(Host::Here(), json, std::cout);
  Doctor(runner, report).Examine();
  return report.Finish();
}

}  // namespace traind
