#include "worker/optim/state_store.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <random>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using Access = StateStore::Access;

// Acts as a GPU's streams may: a transfer happens at any time from when it is
// queued until its lane is awaited.
class FakePager : public Pager {
 public:
  FakePager(int64_t room, uint32_t seed) : room_(room), random_(seed) {}

  int64_t chunk_bytes() const override { return 8192; }
  int64_t EvictableRoom() const override { return room_; }

  absl::StatusOr<char*> AllocateEvictable(int64_t bytes) override {
    EXPECT_LE(bytes, room_);
    evictable.resize(bytes);
    return evictable.data();
  }

  absl::Status AllocateOutside(int64_t bytes) override {
    outside.resize(bytes);
    return absl::OkStatus();
  }

  void Prefetch(int lane, char* /*evictable*/, int64_t /*bytes*/) override {
    ++fetches;
    Queue(lane, [] {});
  }

  void Load(int lane, int64_t offset, int64_t bytes, char* buffer) override {
    ++fetches;
    ASSERT_LE(offset + bytes, outside.size());
    Queue(lane, [=, this] { std::memcpy(buffer, &outside[offset], bytes); });
  }

  void Store(int lane, int64_t offset, int64_t bytes,
             const char* buffer) override {
    ++stores;
    Queue(lane, [=, this] { std::memcpy(&outside[offset], buffer, bytes); });
  }

  absl::Status Await(int lane) override {
    for (const auto& transfer : std::exchange(lanes_[lane], {})) transfer();
    return status;
  }

  std::vector<char> evictable, outside;
  int fetches = 0;
  int stores = 0;
  absl::Status status;

 private:
  void Queue(int lane, std::function<void()> transfer) {
    lanes_[lane].push_back(std::move(transfer));
    if (random_() % 3 == 0) Await(random_() % kLanes).IgnoreError();
  }

  int64_t room_;
  std::mt19937 random_;
  std::array<std::deque<std::function<void()>>, kLanes> lanes_;
};

TEST(StateStoreTest, EveryBlockIsVisitedOnceAndKeepsWhatWasWritten) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    std::vector<StateStore::Array> arrays(1 + random() % 5);
    for (auto& [blocks, block_bytes] : arrays) {
      blocks = random() % 40;
      block_bytes = std::array{260, 520, 780, 3072}[random() % 4];
    }
    std::optional<int64_t> limit;
    if (trial % 2 == 0) limit = 10000 + random() % 90000;
    const auto store = Unwrap(StateStore::Create(
        arrays, c10::kCPU,
        std::make_unique<FakePager>(random() % 200000, trial), limit));
    EXPECT_LE(store->resident_bytes(), limit.value_or(200000));

    int writes = 0;
    for (const Access access : {Access::kReadAndWrite, Access::kRead,
                                Access::kReadAndWrite, Access::kRead}) {
      std::vector<int64_t> seen(arrays.size());
      ASSERT_OK(store->Visit(access, [&](int begin, int end) {
        for (int i = begin; i < end; ++i) {
          const StateStore::Run& run = store->runs()[i];
          EXPECT_EQ(run.first_of_chunk, i == begin);
          EXPECT_EQ(run.first_block, seen[run.array]);
          const int64_t size = arrays[run.array].block_bytes;
          for (int64_t b = 0; b < run.blocks; ++b) {
            char* block = run.memory + b * size;
            const int mark = 1 + run.array * 40 + seen[run.array]++;
            EXPECT_EQ(std::count(block, block + size,
                                 static_cast<char>(mark * writes)),
                      size);
            if (access == Access::kRead) continue;
            std::memset(block, mark * (writes + 1), size);
          }
        }
        return absl::OkStatus();
      }));
      writes += access == Access::kReadAndWrite;
      for (size_t i = 0; i < arrays.size(); ++i) {
        ASSERT_EQ(seen[i], arrays[i].blocks);
      }
    }
  }
}

TEST(StateStoreTest, StreamsWhatIsBeyondTheRoomAndFetchesAChunkAhead) {
  auto owned = std::make_unique<FakePager>(/*room=*/5 * 8192, 1);
  FakePager& pager = *owned;
  const auto store = Unwrap(StateStore::Create({{80, 1024}}, c10::kCPU,
                                               std::move(owned), std::nullopt));
  // Three chunks' worth of the room goes to the buffers.
  EXPECT_EQ(pager.evictable.size(), 2 * 8192);
  EXPECT_EQ(pager.outside.size(), 8 * 8192);
  const auto visit = [&](int chunk, int /*end*/) {
    EXPECT_EQ(pager.fetches, std::min(chunk + 2, 10));
    return absl::OkStatus();
  };
  ASSERT_OK(store->Visit(Access::kRead, visit));
  EXPECT_EQ(pager.stores, 0);

  pager.status = Failure("the disk broke");
  EXPECT_THAT(store->Visit(Access::kRead, visit), FailsWith("the disk broke"));
}

}  // namespace
}  // namespace traind
