// Stands in for ProcessGroupNCCL, and moves the data through the store. What
// would hang NCCL or give wrong numbers is an error here.
#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/fake_gpu/stream.h"
#include "tests/fake_gpu/tensors.h"
#include "tests/fake_gpu/trace.h"
#include "worker/dist/nccl_backend.h"

namespace traind {
namespace fake_gpu {
namespace {

using Bytes = std::vector<uint8_t>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// The store takes no value of more than 8 MiB.
constexpr size_t kPieceBytes = 4 << 20;

// In PyTorch's form, so that no peer is blamed.
void Demand(bool condition, const std::string& complaint) {
  TORCH_CHECK(condition, "NCCL error: ncclInvalidUsage\nLast error:\n",
              complaint);
}

Bytes BytesOf(const at::Tensor& host) {
  const auto* first = static_cast<const uint8_t*>(host.const_data_ptr());
  return {first, first + host.nbytes()};
}

// A signalling NaN in fp32 and bf16, so that even an addition changes it.
void MarkInFlight(const at::Tensor& host) {
  auto* first = static_cast<uint8_t*>(host.data_ptr());
  const size_t bytes = host.nbytes();
  for (size_t i = 0; i < std::min<size_t>(bytes, 2); ++i)
    first[i] = i == 0 ? 0x81 : 0xFF;
  for (size_t done = 2; done < bytes; done *= 2)
    std::memcpy(first + done, first, std::min(done, bytes - done));
}

at::Tensor Reduce(const std::vector<at::Tensor>& inputs,
                  c10d::ReduceOp::RedOpType operation) {
  const at::Tensor all = at::stack(inputs);
  if (operation == c10d::ReduceOp::MIN) return all.amin(0);
  if (operation == c10d::ReduceOp::MAX) return all.amax(0);
  Demand(operation == c10d::ReduceOp::SUM, "the fake lacks this reduction");
  return all.sum(0, /*keepdim=*/false, all.scalar_type());
}

// Until its `wait`, a collective's output is poisoned.
class LateWork : public c10d::Work {
 public:
  explicit LateWork(std::function<void()> finish)
      : finish_(std::move(finish)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    if (finish_) std::exchange(finish_, nullptr)();
    return true;
  }
  bool isCompleted() override { return !finish_; }

 private:
  std::function<void()> finish_;
};

class FakeNccl : public c10d::Backend {
 public:
  FakeNccl(c10::intrusive_ptr<c10d::Store> store, int rank, int ranks,
           c10::Device device)
      : Backend(rank, ranks), store_(std::move(store)), device_(device) {
    store_->set(absl::StrCat("nccl/joined/", rank), Bytes{1});
    for (int peer = 0; peer < ranks; ++peer)
      store_->wait({absl::StrCat("nccl/joined/", peer)});
  }

  WorkPointer allreduce(std::vector<at::Tensor>& tensors,
                        const c10d::AllreduceOptions& options) override {
    Demand(tensors.size() == 1, "one tensor is expected");
    return Start("all_reduce", tensors[0], tensors[0], options.reduceOp,
                 options.asyncOp);
  }

  WorkPointer _reduce_scatter_base(
      at::Tensor& output, at::Tensor& input,
      const c10d::ReduceScatterOptions& options) override {
    DemandShard(output, input);
    return Start("reduce_scatter", input, output, options.reduceOp,
                 options.asyncOp);
  }

  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override {
    DemandShard(input, output);
    return Start("all_gather", input, output, c10d::ReduceOp::UNUSED,
                 options.asyncOp);
  }

  void shutdown() override {
    Demand(unfinished_ == 0, "a collective was never waited for");
  }

 private:
  void DemandShard(const at::Tensor& shard, const at::Tensor& whole) const {
    Demand(shard.scalar_type() == whole.scalar_type() &&
               shard.numel() * size_ == whole.numel(),
           "the whole must be exactly one shard for each rank");
    const int64_t offset = reinterpret_cast<intptr_t>(shard.const_data_ptr()) -
                           reinterpret_cast<intptr_t>(whole.const_data_ptr());
    const int64_t bytes = shard.nbytes();
    Demand(
        offset == rank_ * bytes || offset <= -bytes || offset >= size_ * bytes,
        "in place, the shard must be the rank's own part of the whole");
  }

  WorkPointer Start(const std::string& name, const at::Tensor& input,
                    const at::Tensor& output,
                    c10d::ReduceOp::RedOpType operation, bool async) {
    for (const at::Tensor& tensor : {input, output}) {
      Demand(tensor.device() == device_, "a tensor is not on the group's GPU");
      Demand(tensor.is_contiguous(), "a tensor is not contiguous");
      Demand(tensor.scalar_type() != at::kShort, "NCCL has no int16");
    }
    Demand(async, "the fake lacks asyncOp=false");
    const int64_t bytes = std::max(input.nbytes(), output.nbytes());
    Record({"collective", name, {bytes}});
    // A stalled GPU never gets here, though its host goes on.
    if (!HasReached(MarkStream()))
      return c10::make_intrusive<LateWork>(nullptr);

    const int64_t number = calls_++;
    const std::string call =
        absl::StrCat(name, " ", static_cast<int>(operation), " of ",
                     input.numel(), " ", c10::toString(input.scalar_type()));
    const at::Tensor sent = OnHost(input).clone();
    Send(number, call, BytesOf(sent));
    MarkInFlight(OnHost(output));
    // An all-gather leaves the rank's own shard as it is.
    if (name == "all_gather") OnHost(input).copy_(sent);
    ++unfinished_;
    const auto contents = [input, output] {
      return std::pair(BytesOf(OnHost(input)), BytesOf(OnHost(output)));
    };
    return c10::make_intrusive<LateWork>([=, this, left = contents()] {
      Record({"finish", name, {bytes}});
      --unfinished_;
      const std::vector<at::Tensor> inputs = Receive(number, call, sent);
      Demand(contents() == left, "a tensor was changed during its " + name);
      at::Tensor result =
          name == "all_gather" ? at::stack(inputs) : Reduce(inputs, operation);
      if (name == "reduce_scatter") result = result.view({size_, -1})[rank_];
      OnHost(output).view(-1).copy_(result.view(-1));
    });
  }

  static std::string Key(int64_t number, int from, int to) {
    return absl::StrCat("nccl/", number, "/", from, "/", to);
  }

  void Send(int64_t number, const std::string& call, const Bytes& bytes) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      const std::string key = Key(number, rank_, peer);
      store_->set(key, call);
      for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
        const uint8_t* first = &bytes[done];
        store_->set(
            absl::StrCat(key, "/", done),
            Bytes(first, first + std::min(kPieceBytes, bytes.size() - done)));
      }
    }
  }

  Bytes Take(const std::string& key) {
    Bytes bytes = store_->get(key);
    store_->deleteKey(key);
    return bytes;
  }

  // Each rank's input.
  std::vector<at::Tensor> Receive(int64_t number, const std::string& call,
                                  const at::Tensor& own) {
    std::vector<at::Tensor> inputs;
    for (int peer = 0; peer < size_; ++peer) {
      const at::Tensor& input = inputs.emplace_back(own.clone());
      if (peer == rank_) continue;
      const std::string key = Key(number, peer, rank_);
      const Bytes text = Take(key);
      const std::string other(text.begin(), text.end());
      Demand(other == call,
             absl::StrCat("the ranks differ in collective ", number, ": ", call,
                          " here, and ", other, " on rank ", peer));
      for (size_t done = 0; done < input.nbytes(); done += kPieceBytes) {
        std::ranges::copy(Take(absl::StrCat(key, "/", done)),
                          static_cast<uint8_t*>(input.data_ptr()) + done);
      }
    }
    return inputs;
  }

  const c10::intrusive_ptr<c10d::Store> store_;
  const c10::Device device_;
  int64_t calls_ = 0;
  int64_t unfinished_ = 0;
};

}  // namespace
}  // namespace fake_gpu

c10::intrusive_ptr<c10d::Backend> MakeNcclBackend(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int ranks,
    c10::Device device, std::chrono::milliseconds /*timeout*/) {
  return c10::make_intrusive<fake_gpu::FakeNccl>(store, rank, ranks, device);
}

}  // namespace traind
