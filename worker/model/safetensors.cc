#include "worker/model/safetensors.h"

#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <cstring>
#include <set>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/fs/git_lfs.h"
#include "worker/dist/progress_counters.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

absl::StatusOr<StoredTensor> ReadEntry(const Json& entry,
                                       std::string_view data) {
  StoredTensor tensor{.dtype = entry.at("dtype")};
  const auto is_count = [](const Json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  for (const char* key : {"shape", "data_offsets"}) {
    const Json& list = entry.at(key);
    if (!std::all_of(list.begin(), list.end(), is_count))
      return Failure("its ", key,
                     " has a number that is negative, too large or not whole");
  }
  entry.at("shape").get_to(tensor.shape);
  const auto [begin, end] =
      entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  if (begin > end || end > data.size()) {
    return Failure("lies outside the file, which may be cut short");
  }
  tensor.bytes = data.substr(begin, end - begin);
  if (tensor.dtype != "F32" && !tensor.dtype.ends_with("F16")) return tensor;
  // A double cannot overflow here, and is exact for any size that could match.
  double size = tensor.dtype == "F32" ? 4 : 2;
  for (const int64_t extent : tensor.shape) size *= extent;
  if (size != tensor.bytes.size())
    return Failure("its size is not its shape's");
  return tensor;
}

std::string WithoutWrappers(std::string_view name) {
  std::vector<std::string_view> parts = absl::StrSplit(name, '.');
  std::erase_if(parts, [](std::string_view part) {
    return part == "module" || part == "_orig_mod" ||
           part == "_fsdp_wrapped_module" ||
           part == "_checkpoint_wrapped_module";
  });
  return absl::StrJoin(parts, ".");
}

}  // namespace

void StoredTensor::ReleasePages() const {
  if (file.bytes().empty()) return;
  const size_t into_page =
      reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data()) - into_page, bytes.size() + into_page,
          MADV_DONTNEED);
}

absl::StatusOr<StoredTensors> ReadSafetensors(const Path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  RETURN_IF_ERROR(RefuseLfsPointer(file.bytes(), path));
  ASSIGN_OR_RETURN(StoredTensors stored, ParseSafetensors(file.bytes(), path));
  StoredTensors tensors;
  for (auto& [name, tensor] : stored) {
    tensor.file = file;
    const std::string bare = WithoutWrappers(name);
    if (!tensors.emplace(bare, std::move(tensor)).second)
      return Failure(path.string(), ": has the tensor ", bare,
                     " under two names");
  }
  return tensors;
}

absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view bytes,
                                               const Path& path) {
  uint64_t header_size = UINT64_MAX;
  if (bytes.size() >= sizeof header_size) {
    std::memcpy(&header_size, bytes.data(), sizeof header_size);
    bytes.remove_prefix(sizeof header_size);
  }
  if (header_size > bytes.size()) {
    return Failure(path.string(), ": not a safetensors file, or cut short");
  }
  ASSIGN_OR_RETURN(
      const Json header,
      ParseJsonObject(bytes.substr(0, header_size), path.string()));
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::string where = absl::StrCat(path.string(), ": tensor ", name);
    try {
      ASSIGN_OR_RETURN(
          tensors[name],
          Annotate(ReadEntry(entry, bytes.substr(header_size)), where));
    } catch (const Json::exception& error) {
      return Failure(where, ": ", error.what());
    }
  }
  return tensors;
}

absl::StatusOr<StoredTensors> ReadWeights(ModelFiles& files) {
  ASSIGN_OR_RETURN(const auto single, files.Find(kWeightsFile));
  if (single) return ReadSafetensors(*single);
  ASSIGN_OR_RETURN(const auto index_path, files.Find(kIndexFile));
  if (!index_path) {
    return files.Missing(
        absl::StrCat(kWeightsFile,
                     " or index of shards (pickled weights are never loaded; "
                     "convert a pytorch_model.bin with save_pretrained)"));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadUnlessLfsPointer(*index_path));
  ASSIGN_OR_RETURN(const Json index,
                   ParseJsonObject(text, index_path->string()));
  std::set<std::string> shards;
  for (const Json& shard : Member(index, "weight_map")) {
    if (!shard.is_string() ||
        absl::StrContains(shard.get<std::string>(), '/')) {
      return Failure(index_path->string(), ": ", shard.dump(),
                     " is not a file's name");
    }
    shards.insert(shard.get<std::string>());
  }
  StoredTensors tensors;
  for (const std::string& shard : shards) {
    ASSIGN_OR_RETURN(const Path path, files.Require(shard));
    ASSIGN_OR_RETURN(StoredTensors part, ReadSafetensors(path));
    tensors.merge(part);
  }
  return tensors;
}

uint32_t Checksum(const StoredTensors& tensors) {
  absl::crc32c_t sum{0};
  for (const auto& [name, tensor] : tensors) {
    sum = absl::ExtendCrc32c(sum, tensor.bytes);
    tensor.ReleasePages();
    NoteProgress();
  }
  return static_cast<uint32_t>(sum);
}

std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  size_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes}}};
    offset += tensor.bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace traind
