#include "worker/device/file_pager.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <limits>
#include <optional>
#include <utility>

#include "common/base/text.h"

namespace traind {
namespace {

class FilePager : public Pager {
 public:
  explicit FilePager(Path folder) : folder_(std::move(folder)) {}

  // The buffers then stay in a CPU's cache.
  int64_t chunk_bytes() const override { return 4 << 20; }

  int64_t EvictableRoom() const override {
    return std::numeric_limits<int64_t>::max();
  }

  absl::StatusOr<char*> AllocateEvictable(int64_t bytes) override {
    ASSIGN_OR_RETURN(const File file, Reserve(bytes));
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                        file.descriptor(), 0);
    if (memory == MAP_FAILED) return Explain(FileError(folder_), bytes);
    mapping_.reset(memory, [bytes](void* start) { munmap(start, bytes); });
    return static_cast<char*>(memory);
  }

  absl::Status AllocateOutside(int64_t bytes) override {
    ASSIGN_OR_RETURN(outside_, Reserve(bytes));
    return absl::OkStatus();
  }

  // The kernel reads ahead without blocking, so this needs no lane.
  void Prefetch(int /*lane*/, char* evictable, int64_t bytes) override {
    const int64_t into_page =
        reinterpret_cast<uintptr_t>(evictable) % getpagesize();
    madvise(evictable - into_page, bytes + into_page, MADV_WILLNEED);
  }

  void Load(int lane, int64_t offset, int64_t bytes, char* buffer) override {
    Queue(lane, [=, this] { return outside_->ReadAt(offset, bytes, buffer); });
  }

  void Store(int lane, int64_t offset, int64_t bytes,
             const char* buffer) override {
    Queue(lane, [=, this] {
      return outside_->WriteAt(offset, std::string_view(buffer, bytes));
    });
  }

  absl::Status Await(int lane) override {
    if (lanes_[lane].valid()) status_.Update(lanes_[lane].get());
    return Annotate(status_, "cannot page the optimizer state");
  }

 private:
  static absl::Status Explain(const absl::Status& error, int64_t bytes) {
    return Annotate(error, absl::StrCat("cannot page ", FormatBytes(bytes),
                                        " of optimizer state"));
  }

  // In full and now: a full disk met through a mapping would be a SIGBUS.
  absl::StatusOr<File> Reserve(int64_t bytes) const {
    const Path path = folder_ / absl::StrCat(".optimizer-", getpid(), "-",
                                             reinterpret_cast<uintptr_t>(this));
    absl::StatusOr<File> file =
        File::Open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (!file.ok()) return Explain(file.status(), bytes);
    unlink(path.c_str());
    errno = posix_fallocate(file->descriptor(), 0, bytes);
    if (errno != 0) return Explain(FileError(folder_), bytes);
    return file;
  }

  template <typename Transfer>
  void Queue(int lane, Transfer transfer) {
    lanes_[lane] =
        std::async(std::launch::async,
                   [transfer, earlier = std::move(lanes_[lane])]() mutable {
                     if (earlier.valid()) RETURN_IF_ERROR(earlier.get());
                     return transfer();
                   });
  }

  const Path folder_;
  std::shared_ptr<void> mapping_;
  std::optional<File> outside_;
  absl::Status status_;
  // Each lane's last transfer. Their destructors wait, so they go first.
  std::array<std::future<absl::Status>, kLanes> lanes_;
};

}  // namespace

std::unique_ptr<Pager> MakeFilePager(const Path& folder) {
  return std::make_unique<FilePager>(folder);
}

}  // namespace traind
