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

// Holds the optimizer state as zero-initialized arrays of blocks, and brings
// them to the device one chunk at a time. Without a Pager, all state is a
// single chunk in device memory. With one, as much as `resident_limit` and the
// pager allow is kept in evictable memory. The rest is stored outside the
// device and streamed through staging buffers.
class StateStore {
 public:
  struct Array {
    int64_t blocks;
    int64_t block_bytes;
  };

  // Describes the part of an array that lies in one chunk.
  struct Run {
    int array;
    int64_t first_block;
    int64_t blocks;
    // This address is valid only while its chunk is being visited, but it is
    // the same in every visit.
    char* memory;
    bool first_of_chunk;
  };

  enum class Access { kRead, kReadAndWrite };

  // `resident_limit` bounds the bytes on the device, including the staging
  // buffers.
  static absl::StatusOr<std::unique_ptr<StateStore>> Create(
      const std::vector<Array>& arrays, c10::Device device,
      std::unique_ptr<Pager> pager, std::optional<int64_t> resident_limit);

  // Returns the runs in the order of the arrays. No run is empty.
  const std::vector<Run>& runs() const { return runs_; }

  // Calls `visit` with each chunk's range of runs(), while the next chunk is
  // prefetched and the previous one is written back. `visit` may return while
  // its kernels are still running.
  absl::Status Visit(Access access,
                     absl::FunctionRef<absl::Status(int begin, int end)> visit);

  // Returns the most bytes of state that the device holds at once.
  int64_t resident_bytes() const { return resident_bytes_; }

 private:
  struct Chunk {
    int first_run = 0;
    int end_run = 0;
    // Is the chunk's byte offset if all chunks are laid end to end.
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
  // Holds all the state if there is no pager, and the staging buffers
  // otherwise. The pager must be destroyed first, because its transfers use
  // this memory.
  at::Tensor memory_;
  std::unique_ptr<Pager> pager_;
};

}  // namespace traind

#endif  // WORKER_OPTIM_STATE_STORE_H_
