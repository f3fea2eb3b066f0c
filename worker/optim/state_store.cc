#include "worker/optim/state_store.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "worker/device/memory.h"

namespace traind {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// Every run is aligned to a GPU's cache line.
constexpr int64_t kAlignment = 128;

int64_t AlignedBytes(int64_t blocks, const StateStore::Array& array) {
  return (blocks * array.block_bytes + kAlignment - 1) / kAlignment *
         kAlignment;
}

at::Tensor ZeroBytes(int64_t count, c10::Device device) {
  return LargeZeros(count, at::kByte, device);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> StateStore::Create(
    const std::vector<Array>& arrays, c10::Device device,
    std::unique_ptr<Pager> pager, std::optional<int64_t> resident_limit) {
  std::unique_ptr<StateStore> store(new StateStore);
  const int64_t limit = resident_limit.value_or(kUnlimited);
  const int64_t chunk_bytes =
      std::min(pager ? pager->chunk_bytes() : kUnlimited,
               limit / Pager::kLanes / kAlignment * kAlignment);
  store->Cut(arrays, chunk_bytes);
  if (store->chunks_.empty()) return store;

  if (pager == nullptr) {
    store->resident_bytes_ = store->chunks_[0].bytes;
    store->memory_ = ZeroBytes(store->resident_bytes_, device);
    store->chunks_[0].memory = static_cast<char*>(store->memory_.data_ptr());
  } else {
    store->pager_ = std::move(pager);
    RETURN_IF_ERROR(store->PlacePaged(
        device, chunk_bytes, std::min(limit, store->pager_->EvictableRoom())));
  }
  for (const Chunk& chunk : store->chunks_) {
    char* next = chunk.memory;
    for (int i = chunk.first_run; i < chunk.end_run; ++i) {
      Run& run = store->runs_[i];
      run.memory = next;
      next += AlignedBytes(run.blocks, arrays[run.array]);
    }
  }
  return store;
}

void StateStore::Cut(const std::vector<Array>& arrays, int64_t chunk_bytes) {
  Chunk open;
  const auto close = [&] {
    chunks_.push_back(open);
    open = {open.end_run, open.end_run, open.offset + open.bytes};
  };
  for (int i = 0; i < std::ssize(arrays); ++i) {
    const Array& array = arrays[i];
    TORCH_CHECK(array.block_bytes <= chunk_bytes);
    for (int64_t done = 0; done < array.blocks;) {
      if (open.bytes + array.block_bytes > chunk_bytes) close();
      const int64_t blocks = std::min(
          array.blocks - done,
          (chunk_bytes - open.bytes) / std::max<int64_t>(array.block_bytes, 1));
      runs_.push_back({.array = i,
                       .first_block = done,
                       .blocks = blocks,
                       .first_of_chunk = open.end_run == open.first_run});
      ++open.end_run;
      open.bytes += AlignedBytes(blocks, array);
      done += blocks;
    }
  }
  if (open.end_run > open.first_run) close();
}

absl::Status StateStore::PlacePaged(c10::Device device, int64_t chunk_bytes,
                                    int64_t room) {
  const int64_t total = chunks_.back().offset + chunks_.back().bytes;
  const int64_t buffer_bytes = total <= room ? 0 : Pager::kLanes * chunk_bytes;
  for (const Chunk& chunk : chunks_) {
    const int64_t end = chunk.offset + chunk.bytes;
    if (end <= room - buffer_bytes) evictable_bytes_ = end;
  }
  resident_bytes_ = evictable_bytes_ + buffer_bytes;

  memory_ = ZeroBytes(buffer_bytes, device);
  if (total > evictable_bytes_) {
    RETURN_IF_ERROR(pager_->AllocateOutside(total - evictable_bytes_));
  }
  char* evictable = nullptr;
  if (evictable_bytes_ > 0) {
    ASSIGN_OR_RETURN(evictable, pager_->AllocateEvictable(evictable_bytes_));
  }
  // A chunk always has the same lane and buffer, so the lane's order keeps each
  // store before the chunk's next load and before the buffer's next use.
  for (size_t i = 0; i < chunks_.size(); ++i) {
    Chunk& chunk = chunks_[i];
    chunk.memory = Streams(chunk) ? static_cast<char*>(memory_.data_ptr()) +
                                        i % Pager::kLanes * chunk_bytes
                                  : evictable + chunk.offset;
  }
  return absl::OkStatus();
}

absl::Status StateStore::Visit(
    Access access, absl::FunctionRef<absl::Status(int begin, int end)> visit) {
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const Chunk& chunk = chunks_[i];
    const int lane = i % Pager::kLanes;
    if (pager_ != nullptr) {
      if (i == 0) Fetch(0);
      if (i + 1 < chunks_.size()) Fetch(i + 1);
      RETURN_IF_ERROR(pager_->Await(lane));
    }
    RETURN_IF_ERROR(visit(chunk.first_run, chunk.end_run));
    if (Streams(chunk) && access == Access::kReadAndWrite) {
      pager_->Store(lane, chunk.offset - evictable_bytes_, chunk.bytes,
                    chunk.memory);
    }
  }
  return absl::OkStatus();
}

void StateStore::Fetch(size_t index) {
  const Chunk& chunk = chunks_[index];
  const int lane = index % Pager::kLanes;
  if (Streams(chunk)) {
    pager_->Load(lane, chunk.offset - evictable_bytes_, chunk.bytes,
                 chunk.memory);
  } else {
    pager_->Prefetch(lane, chunk.memory, chunk.bytes);
  }
}

}  // namespace traind
