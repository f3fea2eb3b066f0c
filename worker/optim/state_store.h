#ifndef WORKER_OPTIM_STATE_STORE_H_
#define WORKER_OPTIM_STATE_STORE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/device/pager.h"

namespace traind {

// Holds arrays of blocks, zeroed at first, and brings them to the device a
// chunk at a time. Without a pager they are one chunk in the device's memory.
// With one they are evictable as far as the limit and the pager's room allow,
// and the rest streams through buffers.
class StateStore {
 public:
  struct Array {
    int64_t blocks;
    int64_t block_bytes;
  };

  // The part of an array that lies in one chunk.
  struct Run {
    int array;
    int64_t first_block;
    int64_t blocks;
    // Valid during its chunk's visit, and the same at each.
    char* memory;
    bool first_of_chunk;
  };

  enum class Access { kRead, kReadAndWrite };

  // `resident_limit` covers the buffers too.
  static absl::StatusOr<std::unique_ptr<StateStore>> Create(
      const std::vector<Array>& arrays, c10::Device device,
      std::unique_ptr<Pager> pager, std::optional<int64_t> resident_limit);

  // In the order of the arrays. None is empty.
  const std::vector<Run>& runs() const { return runs_; }

  // Calls `visit` with each chunk's range of runs(), while the next chunk is
  // fetched and the previous one stored. It may leave kernels running.
  absl::Status Visit(Access access,
                     absl::FunctionRef<absl::Status(int begin, int end)> visit);

  // The most that the device holds at once.
  int64_t resident_bytes() const { return resident_bytes_; }

 private:
  struct Chunk {
    int first_run = 0;
    int end_run = 0;
    // Among all chunks, laid end to end.
    int64_t offset = 0;
    int64_t bytes = 0;
    char* memory = nullptr;
  };

  StateStore() = default;
  void Cut(const std::vector<Array>& arrays, int64_t chunk_bytes);
  absl::Status PlacePaged(c10::Device device, int64_t chunk_bytes,
                          int64_t room);
  bool Streams(const Chunk& chunk) const {
    return pager_ != nullptr && chunk.offset >= evictable_bytes_;
  }
  void Fetch(size_t index);

  std::vector<Run> runs_;
  std::vector<Chunk> chunks_;
  int64_t evictable_bytes_ = 0;
  int64_t resident_bytes_ = 0;
  // Everything, or the buffers. The pager goes first, as its transfers use it.
  at::Tensor memory_;
  std::unique_ptr<Pager> pager_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_STATE_STORE_H_
