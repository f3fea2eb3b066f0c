#include "worker/optim/state_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {
namespace {

using Index = v1::OptimizerIndex;

constexpr int kFormatVersion = 1;
constexpr char kExtension[] = ".optimizer";

// It bounds the memory that saving and loading take.
constexpr int64_t kBlocksPerPiece = 1024;

// A file's last bytes. They follow the index.
struct Trailer {
  uint32_t index_bytes;
  uint32_t index_crc32c;
  char magic[8] = {'t', 'r', 'a', 'i', 'n', 'd', 'O', 'S'};
};

uint32_t Crc(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

// All but the pieces.
Index Describe(Optimizer& optimizer) {
  const Parameters& parameters = optimizer.context().parameters;
  Index index;
  index.set_format_version(kFormatVersion);
  index.set_block_size(kernels::kBlockSize);
  index.set_family(optimizer.rule().family());
  index.set_rule(static_cast<uint32_t>(optimizer.rule().kind()));
  index.set_has_master_weights(parameters.layout().precision ==
                               Precision::kBf16Mixed);
  index.set_steps(optimizer.progress().steps);
  index.set_shards(parameters.layout().shards);
  for (int i = 0; i < std::ssize(parameters.all()); ++i) {
    Index::Tensor& tensor = *index.add_tensors();
    tensor.set_name(parameters.all()[i].name);
    tensor.set_elements(parameters.all()[i].elements());
    tensor.set_quantized(optimizer.IsQuantized(i));
    const std::vector<double>& norms = optimizer.progress().norm_histories[i];
    tensor.mutable_gradient_norms()->Add(norms.begin(), norms.end());
  }
  return index;
}

absl::StatusOr<Index> ReadIndex(const File& file) {
  absl::Status damaged = Failure("the file is cut short or damaged");
  std::error_code error;
  const int64_t size = std::filesystem::file_size(file.path(), error);
  if (error) return ReadError(file.path(), error.value());
  Trailer trailer;
  const int64_t end = size - sizeof trailer;
  if (end < 0) return damaged;
  RETURN_IF_ERROR(
      file.ReadAt(end, sizeof trailer, reinterpret_cast<char*>(&trailer)));
  if (!std::ranges::equal(trailer.magic, Trailer().magic) ||
      trailer.index_bytes > end) {
    return damaged;
  }
  std::string bytes(trailer.index_bytes, 0);
  RETURN_IF_ERROR(file.ReadAt(end - bytes.size(), bytes.size(), bytes.data()));
  Index index;
  if (Crc(bytes) != trailer.index_crc32c || !index.ParseFromString(bytes)) {
    return damaged;
  }
  return index;
}

absl::Status CheckFits(const Index& stored, const Index& wanted) {
  if (stored.format_version() != wanted.format_version()) {
    return Failure("the format version is ", stored.format_version(),
                   ", and this traind reads ", wanted.format_version());
  }
  if (stored.block_size() != wanted.block_size()) {
    return Failure("the block size is ", stored.block_size(),
                   ", and this traind uses ", wanted.block_size());
  }
  if (stored.family() != wanted.family() || stored.rule() != wanted.rule()) {
    return Failure("this state of ", stored.family(),
                   " does not fit trainer.optimizer's type and keys");
  }
  if (stored.has_master_weights() != wanted.has_master_weights()) {
    return Failure("this state is of another trainer.precision");
  }
  const auto key = [](const Index::Tensor& tensor) {
    return std::tuple(tensor.name(), tensor.elements(), tensor.quantized());
  };
  if (!std::ranges::equal(stored.tensors(), wanted.tensors(), {}, key, key)) {
    return Failure(
        "this state is of another model, or differs in which tensors are "
        "8-bit");
  }
  return absl::OkStatus();
}

// The pieces of all of a folder's files.
class StateReader {
 public:
  explicit StateReader(Optimizer& optimizer) : optimizer_(optimizer) {}

  absl::Status Add(const Path& path) {
    ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
    ASSIGN_OR_RETURN(Index index, ReadIndex(file));
    RETURN_IF_ERROR(CheckFits(index, Describe(optimizer_)));
    if (!files_.empty() && (index.steps() != index_.steps() ||
                            index.shards() != index_.shards())) {
      return Failure("the file is not of the same save as ",
                     files_[0].path().string());
    }
    int64_t offset = 0;
    for (const Index::Piece& piece : index.pieces()) {
      if (piece.tensor() < 0 || piece.tensor() >= index.tensors_size() ||
          piece.blocks() < 1 || piece.blocks() > kBlocksPerPiece) {
        return Failure("the index is not valid");
      }
      pieces_[{piece.tensor(), piece.master(),
               piece.first_block() + piece.blocks()}] = {piece, files_.size(),
                                                         offset};
      offset += piece.blocks() *
                optimizer_.BlockBytes(piece.tensor(), piece.master());
    }
    files_.push_back(std::move(file));
    index_ = std::move(index);
    return absl::OkStatus();
  }

  bool complete() const {
    return !files_.empty() && std::ssize(files_) == index_.shards();
  }
  // Of any of the files.
  const Index& index() const { return index_; }

  absl::Status Fill(const Optimizer::Blocks& wanted) {
    const int64_t block_bytes =
        optimizer_.BlockBytes(wanted.tensor, wanted.master);
    const int64_t end = wanted.first + wanted.count;
    for (int64_t block = wanted.first; block < end;) {
      const auto found =
          pieces_.upper_bound({wanted.tensor, wanted.master, block});
      if (found == pieces_.end() || !Holds(found->second, wanted, block)) {
        return Failure("no file has block ", block, " of ",
                       index_.tensors(wanted.tensor).name());
      }
      RETURN_IF_ERROR(Read(found->second, block_bytes));
      const Index::Piece& piece = found->second.piece;
      const int64_t stop = std::min(end, piece.first_block() + piece.blocks());
      optimizer_.context().device.Copy(
          buffer_.data() + (block - piece.first_block()) * block_bytes,
          (stop - block) * block_bytes,
          wanted.memory + (block - wanted.first) * block_bytes);
      block = stop;
    }
    return absl::OkStatus();
  }

 private:
  struct Place {
    Index::Piece piece;
    size_t file;
    int64_t offset;
  };

  static bool Holds(const Place& place, const Optimizer::Blocks& wanted,
                    int64_t block) {
    return place.piece.tensor() == wanted.tensor &&
           place.piece.master() == wanted.master &&
           place.piece.first_block() <= block;
  }

  absl::Status Read(const Place& place, int64_t block_bytes) {
    if (std::exchange(buffered_, &place) == &place) return absl::OkStatus();
    const File& file = files_[place.file];
    buffer_.resize(place.piece.blocks() * block_bytes);
    RETURN_IF_ERROR(file.ReadAt(place.offset, buffer_.size(), buffer_.data()));
    if (Crc(buffer_) == place.piece.crc32c()) return absl::OkStatus();
    return Failure(file.path().string(), ": the state of ",
                   index_.tensors(place.piece.tensor()).name(), " is damaged");
  }

  Optimizer& optimizer_;
  std::vector<File> files_;
  Index index_;
  // By tensor, by whether they are master weights, and by their end.
  std::map<std::tuple<int, bool, int64_t>, Place> pieces_;
  std::string buffer_;
  const Place* buffered_ = nullptr;
};

}  // namespace

std::string OptimizerFileName(int shard, int shards) {
  return absl::StrCat("shard-", shard, "-of-", shards, kExtension);
}

absl::Status WriteOptimizer(Optimizer& optimizer, ByteSink sink) {
  Index index = Describe(optimizer);
  std::string bytes;
  const auto write = [&](const Optimizer::Blocks& blocks) {
    const int64_t block_bytes =
        optimizer.BlockBytes(blocks.tensor, blocks.master);
    for (int64_t done = 0; done < blocks.count; done += kBlocksPerPiece) {
      Index::Piece& piece = *index.add_pieces();
      piece.set_tensor(blocks.tensor);
      piece.set_master(blocks.master);
      piece.set_first_block(blocks.first + done);
      piece.set_blocks(std::min(kBlocksPerPiece, blocks.count - done));
      bytes.resize(piece.blocks() * block_bytes);
      optimizer.context().device.Copy(blocks.memory + done * block_bytes,
                                      bytes.size(), bytes.data());
      piece.set_crc32c(Crc(bytes));
      RETURN_IF_ERROR(sink(bytes));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(optimizer.VisitBlocks(StateStore::Access::kRead, write));

  bytes = index.SerializeAsString();
  const Trailer trailer{static_cast<uint32_t>(bytes.size()), Crc(bytes)};
  bytes.append(reinterpret_cast<const char*>(&trailer), sizeof trailer);
  return sink(bytes);
}

absl::Status LoadOptimizer(const Path& folder, Optimizer& optimizer) {
  StateReader reader(optimizer);
  const DiskWatch watch;
  for (const Path& path : ListFolder(folder)) {
    if (path.extension() != kExtension) continue;
    RETURN_IF_ERROR(Annotate(reader.Add(path), path.string()));
  }
  RETURN_IF_ERROR(DiskWatch::Check());
  if (!reader.complete()) {
    return Failure(folder.string(), ": a file of optimizer state is missing");
  }
  RETURN_IF_ERROR(optimizer.VisitBlocks(
      StateStore::Access::kReadAndWrite,
      [&](const Optimizer::Blocks& blocks) { return reader.Fill(blocks); }));

  Optimizer::Progress& progress = optimizer.progress();
  progress.steps = reader.index().steps();
  for (size_t i = 0; i < progress.norm_histories.size(); ++i) {
    const auto& norms = reader.index().tensors(i).gradient_norms();
    progress.norm_histories[i].assign(norms.begin(), norms.end());
  }
  return absl::OkStatus();
}

}  // namespace traind
