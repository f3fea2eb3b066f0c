#include "worker/slurm_node.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/job/slurm_folder.h"
#include "common/net/endpoint.h"
#include "worker/node.h"

namespace traind {
namespace {

// Returns an address as digits, or nothing unless it is IPv4 or routable IPv6.
std::string Spell(const sockaddr* address) {
  char text[NI_MAXHOST];
  if (address == nullptr ||
      getnameinfo(address, sizeof(sockaddr_storage), text, sizeof(text),
                  nullptr, 0, NI_NUMERICHOST) != 0)
    return "";
  return std::string_view(text).starts_with("fe80:") ? "" : text;
}

absl::StatusOr<std::string> AddressOfInterface(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return FileError("getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> own(first, freeifaddrs);
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    std::string address = Spell(next->ifa_addr);
    if (next->ifa_name == name && !address.empty()) return address;
  }
  return Failure("network_interface: this node has no address on ", name);
}

// Returns the address from which this node would reach `host`, or nothing. It
// only asks the routing table, and sends no packet to that host.
std::string AddressTowards(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), "9", &hints, &found) != 0) return "";
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> own(found, freeaddrinfo);
  const int probe = socket(found->ai_family, SOCK_DGRAM, 0);
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  const bool routed = connect(probe, found->ai_addr, found->ai_addrlen) == 0 &&
                      getsockname(probe, source, &size) == 0;
  close(probe);
  return routed ? Spell(source) : "";
}

// Returns the address at which the other nodes reach this one's ranks. It is
// empty if loopback is all there is.
absl::StatusOr<std::string> OwnAddress(const v1::SlurmNodeRequest& request) {
  if (!request.network_interface().empty())
    return AddressOfInterface(request.network_interface());
  const char* first_node = std::getenv("SLURM_LAUNCH_NODE_IPADDR");
  const std::string_view coordinator = request.coordinator();
  const std::string_view coordinator_host = absl::StripSuffix(
      absl::StripPrefix(coordinator.substr(0, coordinator.rfind(':')), "["),
      "]");
  // The first node may know itself by a loopback address, as on Debian.
  for (const std::string& peer :
       {std::string(first_node != nullptr ? first_node : ""),
        std::string(coordinator_host)}) {
    std::string own = AddressTowards(peer);
    if (!own.empty() && !own.starts_with("127.") && own != "::1") return own;
  }
  return "";
}

void Report(const absl::Status& status) {
  if (!status.ok()) std::cerr << Printable(status.message()) << "\n";
}

class NoteWriter : public NodeObserver {
 public:
  NoteWriter(const SlurmFolder& folder, int node)
      : folder_(folder), node_(node) {}

  absl::Status OnStart() override {
    RETURN_IF_ERROR(folder_.NoteStart(node_));
    return IsOver() ? Failure("the coordinator has ended this attempt")
                    : absl::OkStatus();
  }
  // Without these two notes, the coordinator goes by the end of the Slurm job.
  void OnSignal(int signal) override { Report(folder_.NoteSignal(signal)); }
  void OnExit(int rank, ExitStatus exit, bool out_of_memory) override {
    Report(folder_.NoteExit(rank, exit, out_of_memory));
  }
  bool IsOver() override { return folder_.IsRevoked(); }

 private:
  const SlurmFolder& folder_;
  const int node_;
};

absl::StatusOr<int> Run(const SlurmFolder& folder, int index) {
  ASSIGN_OR_RETURN(const v1::SlurmNodeRequest request, folder.ReadRequest());
  Node node{.index = index,
            .ranks = request.ranks_per_node(),
            .output_dir = request.output_dir(),
            .attempt = request.attempt(),
            .rank_arguments = {"--coordinator", request.coordinator(),
                               "--server-name", request.server_name()},
            .environment = {request.environment().begin(),
                            request.environment().end()}};
  ASSIGN_OR_RETURN(node.environment[kRankHostVariable], OwnAddress(request));
  NoteWriter writer(folder, node.index);
  return RunNode(node, writer);
}

}  // namespace

int RunSlurmNode(const Path& path) {
  const char* task = std::getenv("SLURM_PROCID");
  int index = 0;
  if (task == nullptr || !absl::SimpleAtoi(task, &index)) {
    Report(BadSpec("slurm-node: must be started by srun"));
    return kExitBadUsage;
  }
  const SlurmFolder folder(path);
  const absl::StatusOr<int> code = Run(folder, index);
  if (code.ok()) return *code;
  const char* name = std::getenv("SLURMD_NODENAME");
  const absl::Status failure =
      Annotate(code.status(), name != nullptr ? name : task);
  Report(failure);
  // The other nodes would wait for this one's ranks.
  if (!folder.IsRevoked()) Report(folder.NoteFailure(index, failure.message()));
  return kExitFailed;
}

}  // namespace traind
