// Declares how the scheduler starts, watches and stops ranks, wherever they
// run. server/launcher_factory.cc lists the implementations, and
// launcher_contract_test.cc tests what they all promise.
#ifndef SERVER_LAUNCH_LAUNCHER_H_
#define SERVER_LAUNCH_LAUNCHER_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/net/endpoint.h"
#include "common/system/process.h"
#include "server/launch/machine.h"

namespace traind {

// A gang is the set of ranks of one attempt at a job. Destroying a gang that
// this process launched kills its ranks, unless the launcher leaves its ranks
// and has been stopped. The scheduler calls these methods under its lock, so
// none of them may wait for another machine.
class Gang {
 public:
  // An adopted rank may end with this status, because only the parent of a
  // process can learn its real one.
  static constexpr ExitStatus kUnknownExit{.code = -1};

  // Reports what a cluster has done with the ranks.
  struct News {
    // Says why some ranks have not started yet. It is empty once all have.
    std::string waiting;
    // Says why the cluster is taking the ranks away, if the job is not at
    // fault.
    std::string disruption;
    // Is true if `disruption` is a time limit, which is routine and no failure.
    bool out_of_time = false;
    // Says why the ranks will never start. The code is UNAVAILABLE if another
    // attempt might succeed.
    absl::Status failure;
  };

  virtual ~Gang() = default;

  // Returns the text by which Launcher::Adopt finds these ranks again. It is
  // stored with the job, so its format must stay readable.
  virtual std::string Name() const = 0;
  // Returns the rank's process id, or 0 if it does not run on this host.
  virtual int Pid(int rank) const = 0;
  // Returns how the rank ended, or nothing while it runs. It does not wait.
  virtual std::optional<ExitStatus> Exit(int rank) = 0;
  // Returns why a rank ended, if more is known than its exit status.
  virtual std::string ExplainExit(int /*rank*/) { return ""; }
  // Returns true if the kernel is known to have killed the rank for memory.
  virtual bool RanOutOfMemory(int /*rank*/) { return false; }
  // Returns news that is at least as recent as the exits returned so far.
  virtual News Observe() { return {}; }
  // Asks every rank to save a checkpoint and stop.
  virtual void Terminate() = 0;
  // Ends every rank without letting it save.
  virtual void Kill() = 0;
};

// Describes the ranks that one attempt needs.
struct GangRequest {
  // The ranks call this endpoint. Its token is valid for this attempt only.
  Endpoint coordinator;
  std::string job_id;
  int attempt = 0;
  // The ranks write their logs into this output folder.
  Path output_dir;
  int ranks = 1;
  // This number divides `ranks`. It is 0 for a launcher that has no nodes.
  int ranks_per_node = 0;
  bool on_gpus = false;
};

// Holds the two ways to reach the coordinator. Neither endpoint has a token.
struct CoordinatorEndpoints {
  // A process on the coordinator's own host uses this endpoint.
  Endpoint on_host;
  // The coordinator gives this endpoint to its clients.
  Endpoint advertised;
};

// A launcher runs ranks in one kind of place, such as this host or Kubernetes.
//
// The scheduler first adopts the gangs of the previous coordinator, then calls
// Start, then launches gangs, and last calls Stop. Other threads may use
// existing gangs while Launch runs. A launcher must outlive its gangs.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Returns the hardware on offer, which never changes.
  virtual Machine machine() const = 0;
  // Returns true if the ranks keep training when the coordinator stops, for the
  // next coordinator to adopt. Otherwise the scheduler has them save and exit.
  virtual bool leaves_ranks() const = 0;
  // Returns the line that tells the operator what a stop does to the ranks.
  virtual std::string_view stop_notice() const = 0;
  // Returns the endpoint at which this launcher's ranks reach the coordinator.
  virtual Endpoint EndpointForRanks(
      const CoordinatorEndpoints& coordinator) const = 0;

  // Starts any background work. From then on, the launcher may remove ranks of
  // this coordinator that belong to no gang.
  virtual void Start() {}
  // Ends the background work.
  virtual void Stop() {}

  // Starts all of the ranks or none of them.
  virtual absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) = 0;
  // Finds the ranks that an earlier coordinator launched, by their Gang::Name.
  // Ranks that are gone, or that another kind of launcher started, count as
  // having exited.
  virtual std::unique_ptr<Gang> Adopt(const std::string& name) = 0;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_LAUNCHER_H_
