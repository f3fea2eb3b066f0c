#include "worker/dist/process_group.h"

#include <ATen/ops/tensor.h>
#include <netdb.h>
#include <sys/socket.h>

#include <chrono>
#include <deque>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/fs/file.h"
#include "worker/device/memory.h"
#include "worker/dist/collective_counter.h"
#include "worker/dist/collective_error.h"
#include "worker/dist/gloo_reduce_scatter.h"
#include "worker/dist/nccl_backend.h"
#include "worker/dist/network_interface.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

// This exceeds every timeout of the spec, because it is the coordinator that
// deals with a hung rank.
constexpr std::chrono::hours kTimeout(72);

using Pending = std::vector<c10::intrusive_ptr<c10d::Work>>;
using Store = c10::intrusive_ptr<c10d::Store>;

Store ConnectStore(const ProcessGroup::Options& options) {
  const std::string& address = options.store.address;
  const size_t colon = address.rfind(':');
  c10d::TCPStoreOptions store;
  store.port = std::stoi(address.substr(colon + 1));
  store.isServer = options.rank == 0;
  store.waitWorkers = false;
  store.timeout = kTimeout;
  if (store.isServer) store.masterListenFd = options.store.descriptor;
  return c10::make_intrusive<c10d::TCPStore>(address.substr(0, colon), store);
}

c10::intrusive_ptr<c10d::Backend> MakeBackend(
    const Store& store, const ProcessGroup::Options& options) {
  if (options.backend == ProcessGroup::Backend::kGloo) {
    auto gloo = c10d::ProcessGroupGloo::Options::create(kTimeout);
    gloo->devices = {
        c10d::ProcessGroupGloo::createDeviceForHostname(options.host)};
    return c10::make_intrusive<c10d::ProcessGroupGloo>(store, options.rank,
                                                       options.ranks, gloo);
  }
  DefaultNcclInterface(options.host);
  return MakeNcclBackend(store, options.rank, options.ranks, options.device,
                         kTimeout);
}

c10d::ReduceOp::RedOpType OperationFor(ProcessGroup::Reduction reduction) {
  if (reduction == ProcessGroup::Reduction::kSum) return c10d::ReduceOp::SUM;
  return reduction == ProcessGroup::Reduction::kMin ? c10d::ReduceOp::MIN
                                                    : c10d::ReduceOp::MAX;
}

void QueueAllGather(c10d::Backend& backend,
                    const ProcessGroup::Options& options,
                    const at::Tensor& tensor, Pending& pending) {
  at::Tensor bytes = tensor.view(at::kByte);
  std::vector<at::Tensor> shards = bytes.chunk(options.ranks);
  if (options.backend == ProcessGroup::Backend::kNccl) {
    pending.push_back(backend._allgather_base(bytes, shards[options.rank]));
    return;
  }
  // Gloo's all-gather goes through a copy of the whole tensor.
  for (int owner = 0; owner < options.ranks; ++owner) {
    std::vector<at::Tensor> one = {shards[owner]};
    pending.push_back(backend.broadcast(one, {.rootRank = owner}));
  }
}

template <typename Collective>
absl::Status Attempt(Collective collective) {
  try {
    collective();
    NoteProgress();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return CollectiveError(error.what());
  }
}

// Holds asynchronous collectives, which are finished in the order of their
// starts.
class CollectiveQueue {
 public:
  // `start` adds the collective's parts to its argument.
  void Start(absl::FunctionRef<void(Pending&)> start) {
    Pending& pending = queue_.emplace_back();
    status_.Update(Attempt([&] { start(pending); }));
  }

  // Also returns any failure of Start since the last call.
  absl::Status Finish(int count) {
    if (count < 0 || count > size()) {
      return absl::InternalError(absl::StrCat("cannot finish ", count, " of ",
                                              size(), " collectives"));
    }
    Pending oldest;
    for (; count > 0; --count, queue_.pop_front())
      oldest.insert(oldest.end(), queue_.front().begin(), queue_.front().end());
    RETURN_IF_ERROR(std::exchange(status_, absl::OkStatus()));
    return Attempt([&] {
      for (const auto& work : oldest) work->wait();
    });
  }

  int size() const { return queue_.size(); }

 private:
  std::deque<Pending> queue_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<StoreSocket> StoreSocket::Open(const std::string& host) {
  // Left to itself, TCPStore would listen on every interface.
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), "0", &hints, &found) != 0)
    return Failure("'", host, "' is not an IP address");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> own(found, freeaddrinfo);
  const int descriptor = socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  char port[NI_MAXSERV];
  if (descriptor < 0 || bind(descriptor, own->ai_addr, own->ai_addrlen) != 0 ||
      listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, own->ai_addr, &own->ai_addrlen) != 0 ||
      getnameinfo(own->ai_addr, own->ai_addrlen, nullptr, 0, port, sizeof port,
                  NI_NUMERICSERV) != 0) {
    return FileError("a socket on " + host);
  }
  return StoreSocket{descriptor, absl::StrCat(host, ":", port)};
}

// The backend must be destroyed before the store, which its threads use.
struct ProcessGroup::Connection {
  // Subgroups share the counter of their parent.
  std::shared_ptr<CollectiveCounter> counter;
  Store store;
  c10::intrusive_ptr<c10d::Backend> backend;
  GlooReduceScatter reduce_scatter;
  CollectiveQueue sums, gathers;
  std::vector<std::unique_ptr<ProcessGroup>> subgroups;
};

ProcessGroup::ProcessGroup(Options options,
                           std::unique_ptr<Connection> connection)
    : options_(std::move(options)), connection_(std::move(connection)) {}

ProcessGroup::~ProcessGroup() = default;

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Join(
    const Options& options) {
  auto connection = std::make_unique<Connection>();
  connection->counter = std::make_shared<CollectiveCounter>(options.device);
  ++ProcessCounters().collectives;
  RETURN_IF_ERROR(Attempt([&] {
    connection->store = ConnectStore(options);
    connection->backend = MakeBackend(connection->store, options);
  }));
  return std::unique_ptr<ProcessGroup>(
      new ProcessGroup(options, std::move(connection)));
}

absl::StatusOr<ProcessGroup*> ProcessGroup::JoinSubgroup(
    const std::string& name, int rank, int ranks) {
  Options options = options_;
  options.rank = rank;
  options.ranks = ranks;
  auto connection = std::make_unique<Connection>();
  connection->counter = connection_->counter;
  RETURN_IF_ERROR(Attempt([&] {
    connection->counter->Enter();
    connection->store =
        c10::make_intrusive<c10d::PrefixStore>(name, connection_->store);
    connection->backend = MakeBackend(connection->store, options);
  }));
  return connection_->subgroups
      .emplace_back(new ProcessGroup(options, std::move(connection)))
      .get();
}

absl::StatusOr<DeviceMesh> ProcessGroup::CreateMesh(int shard_size) {
  DeviceMesh mesh{.shards = this};
  if (shard_size == ranks()) return mesh;
  const int shard = rank() % shard_size, replica = rank() / shard_size;
  ASSIGN_OR_RETURN(mesh.shards, JoinSubgroup(absl::StrCat("shards/", replica),
                                             shard, shard_size));
  ASSIGN_OR_RETURN(mesh.replicas, JoinSubgroup(absl::StrCat("replicas/", shard),
                                               replica, ranks() / shard_size));
  return mesh;
}

absl::Status ProcessGroup::AllReduce(const std::vector<at::Tensor>& tensors,
                                     Reduction reduction) {
  return Attempt([&] {
    connection_->counter->Enter();
    c10d::AllreduceOptions options;
    options.reduceOp = OperationFor(reduction);
    Pending pending;
    for (const at::Tensor& tensor : tensors) {
      std::vector<at::Tensor> one = {tensor};
      pending.push_back(connection_->backend->allreduce(one, options));
    }
    for (const auto& work : pending) work->wait();
  });
}

absl::StatusOr<std::vector<double>> ProcessGroup::AllReduce(
    const std::vector<double>& values, Reduction reduction) {
  const at::Tensor tensor =
      Upload(at::tensor(values, at::kDouble), options_.device);
  RETURN_IF_ERROR(AllReduce(std::vector<at::Tensor>{tensor}, reduction));
  const at::Tensor host = tensor.cpu();
  const double* first = host.const_data_ptr<double>();
  return std::vector<double>(first, first + values.size());
}

absl::StatusOr<double> ProcessGroup::AllReduce(double value,
                                               Reduction reduction) {
  ASSIGN_OR_RETURN(const std::vector<double> values,
                   AllReduce(std::vector{value}, reduction));
  return values[0];
}

void ProcessGroup::StartReduce(const at::Tensor& tensor, bool to_shards) {
  c10d::Backend& backend = *connection_->backend;
  connection_->sums.Start([&](Pending& pending) {
    connection_->counter->Enter();
    std::vector<at::Tensor> whole = {tensor};
    if (to_shards && options_.backend == Backend::kNccl) {
      at::Tensor own = tensor.chunk(ranks())[rank()];
      pending.push_back(backend._reduce_scatter_base(own, whole[0]));
    } else if (to_shards && tensor.is_cpu()) {
      pending.push_back(connection_->reduce_scatter.Start(backend, tensor));
    } else {
      // Gloo cannot send from a GPU, so that gets the whole sum too.
      pending.push_back(backend.allreduce(whole));
    }
  });
}

absl::Status ProcessGroup::FinishReduces(std::optional<int> count) {
  return connection_->sums.Finish(count.value_or(connection_->sums.size()));
}

absl::Status ProcessGroup::AllGatherShards(
    const std::vector<at::Tensor>& tensors) {
  return Attempt([&] {
    connection_->counter->Enter();
    Pending pending;
    for (const at::Tensor& tensor : tensors)
      QueueAllGather(*connection_->backend, options_, tensor, pending);
    for (const auto& work : pending) work->wait();
  });
}

void ProcessGroup::StartAllGatherShards(const at::Tensor& tensor) {
  connection_->gathers.Start([&](Pending& pending) {
    connection_->counter->Enter();
    QueueAllGather(*connection_->backend, options_, tensor, pending);
  });
}

absl::Status ProcessGroup::FinishAllGathers(int count) {
  return connection_->gathers.Finish(count);
}

int ProcessGroup::pending_all_gathers() const {
  return connection_->gathers.size();
}

absl::StatusOr<std::vector<double>> ProcessGroup::AllGather(double value) {
  std::vector<double> values(ranks());
  values[rank()] = value;
  return AllReduce(values, Reduction::kSum);
}

absl::Status ProcessGroup::Leave() {
  RETURN_IF_ERROR(FinishAllGathers(pending_all_gathers()));
  for (const auto& subgroup : connection_->subgroups)
    RETURN_IF_ERROR(
        subgroup->FinishAllGathers(subgroup->pending_all_gathers()));
  RETURN_IF_ERROR(AllGather(0).status());
  return Attempt([&] {
    for (const auto& subgroup : connection_->subgroups)
      subgroup->connection_->backend->shutdown();
    connection_->subgroups.clear();
    connection_->backend->shutdown();
    connection_->backend.reset();
    // Rank 0 serves the store, so it goes last.
    if (rank() != 0) {
      connection_->store->set(absl::StrCat("left/", rank()), std::string());
      return;
    }
    for (int peer = 1; peer < ranks(); ++peer) {
      connection_->store->wait({absl::StrCat("left/", peer)});
    }
  });
}

}  // namespace traind
