#include "common/job/result_files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <set>
#include <string>

#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/http/json.h"

namespace traind {
namespace {

constexpr char kSingleFile[] = "model.safetensors";
constexpr char kIndexOfShards[] = "model.safetensors.index.json";
constexpr char kAdapterFile[] = "adapter_model.safetensors";
// The safetensors format allows no larger header.
constexpr uint64_t kMostJsonBytes = 100'000'000;

struct OpenFile {
  static absl::StatusOr<OpenFile> Open(const Path& path) {
    absl::StatusOr<File> file = File::Open(path, O_RDONLY | O_NONBLOCK);
    if (absl::IsNotFound(file.status()))
      return absl::DataLossError(path.string() + " is missing");
    RETURN_IF_ERROR(file.status());
    const off_t bytes = lseek(file->descriptor(), 0, SEEK_END);
    if (bytes < 0) return ReadError(path, errno);
    return OpenFile{*std::move(file), static_cast<uint64_t>(bytes)};
  }

  absl::Status CutShort() const {
    return absl::DataLossError(file.path().string() + " is cut short");
  }

  absl::StatusOr<Json> ReadObject(uint64_t offset, uint64_t count) const {
    if (count > kMostJsonBytes || offset + count > bytes) return CutShort();
    std::string text(count, '\0');
    RETURN_IF_ERROR(file.ReadAt(offset, count, text.data()));
    Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!object.is_object()) return CutShort();
    return object;
  }

  File file;
  uint64_t bytes;
};

absl::Status CheckSafetensors(const Path& path) {
  ASSIGN_OR_RETURN(const OpenFile opened, OpenFile::Open(path));
  uint64_t header_bytes = 0;
  if (opened.bytes < sizeof header_bytes) return opened.CutShort();
  RETURN_IF_ERROR(opened.file.ReadAt(0, sizeof header_bytes,
                                     reinterpret_cast<char*>(&header_bytes)));
  ASSIGN_OR_RETURN(const Json header,
                   opened.ReadObject(sizeof header_bytes, header_bytes));
  const uint64_t data_bytes = opened.bytes - sizeof header_bytes - header_bytes;
  for (const Json& tensor : header) {
    const Json& end = At(tensor, "/data_offsets/1");
    if (end.is_number_unsigned() && end.get<uint64_t>() > data_bytes)
      return opened.CutShort();
  }
  return absl::OkStatus();
}

absl::Status CheckShards(const Path& folder) {
  ASSIGN_OR_RETURN(const OpenFile opened,
                   OpenFile::Open(folder / kIndexOfShards));
  ASSIGN_OR_RETURN(const Json index, opened.ReadObject(0, opened.bytes));
  std::set<std::string> shards;
  for (const Json& name : At(index, "/weight_map")) {
    if (name.is_string()) shards.insert(name.get<std::string>());
  }
  if (shards.empty() || !std::ranges::all_of(shards, IsSafeRelativeName))
    return opened.CutShort();
  for (const std::string& name : shards)
    RETURN_IF_ERROR(CheckSafetensors(folder / name));
  return absl::OkStatus();
}

}  // namespace

bool IsWeightsFile(const Path& file) {
  const std::string name = file.filename();
  return name == kSingleFile || name == kIndexOfShards ||
         name == kAdapterFile ||
         fnmatch("model-*-of-*.safetensors", name.c_str(), 0) == 0;
}

absl::Status CheckWeightsFiles(const Path& folder) {
  return WatchingDisk([&] {
    if (folder.filename() == "adapter")
      return CheckSafetensors(folder / kAdapterFile);
    return !Exists(folder / kSingleFile) && Exists(folder / kIndexOfShards)
               ? CheckShards(folder)
               : CheckSafetensors(folder / kSingleFile);
  });
}

}  // namespace traind
