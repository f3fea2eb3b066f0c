#include "worker/model/export.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "common/fs/folders.h"
#include "worker/dist/progress_counters.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

// Converted at a time.
constexpr int64_t kSliceElements = 1 << 21;

TensorEntry EntryOf(const std::string& name, const at::Tensor& tensor,
                    const Conversion& conversion) {
  const at::ScalarType type = conversion.type.value_or(tensor.scalar_type());
  return {name,
          type == at::kFloat  ? "F32"
          : type == at::kHalf ? "F16"
                              : "BF16",
          tensor.sizes().vec(), tensor.numel() * c10::elementSize(type)};
}

absl::Status WriteShard(NamedTensors weights, const Conversion& conversion,
                        const Path& path) {
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  const auto write = [&](std::string_view bytes) {
    NoteProgress();
    return file->Write(bytes);
  };
  RETURN_IF_ERROR(WriteWeights(std::move(weights), write, conversion));
  return file->Commit();
}

}  // namespace

at::ScalarType WeightTypeNamed(std::string_view name) {
  if (name == "fp16") return at::kHalf;
  return name == "bf16" ? at::kBFloat16 : at::kFloat;
}

absl::Status WriteWeights(
    NamedTensors weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink,
    const Conversion& conversion) {
  std::vector<TensorEntry> entries;
  for (const auto& [name, tensor] : weights)
    entries.push_back(EntryOf(name, tensor, conversion));
  RETURN_IF_ERROR(sink(SafetensorsHeader(entries)));
  for (auto& [name, held] : weights) {
    at::Tensor tensor = std::move(held);
    const at::ScalarType type = conversion.type.value_or(tensor.scalar_type());
    if (conversion.merger != nullptr)
      tensor = conversion.merger->Merge(name, tensor);
    for (const at::Tensor& slice : tensor.flatten().split(kSliceElements)) {
      const at::Tensor host = Aligned(slice).to(at::kCPU, type);
      RETURN_IF_ERROR(sink(
          {static_cast<const char*>(host.const_data_ptr()), host.nbytes()}));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteExport(Export contents, const Path& staging,
                         const Path& folder) {
  std::vector<NamedTensors> shards;
  int64_t room = 0;
  int64_t total = 0;
  for (auto& named : contents.weights) {
    const int64_t bytes =
        EntryOf(named.first, named.second, contents.conversion).bytes;
    if (bytes > room) {
      shards.emplace_back();
      room = contents.max_shard_bytes;
    }
    shards.back().push_back(std::move(named));
    room -= bytes;
    total += bytes;
  }
  RETURN_IF_ERROR(MakeOneFolder(staging));
  Json index = {{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        shards.size() == 1 ? contents.weights_file
                           : absl::StrFormat("model-%05d-of-%05d.safetensors",
                                             i + 1, shards.size());
    for (const auto& [name, tensor] : shards[i])
      index["weight_map"][name] = file;
    RETURN_IF_ERROR(
        WriteShard(std::move(shards[i]), contents.conversion, staging / file));
  }
  if (shards.size() > 1) contents.companions[kIndexFile] = index.dump(2) + "\n";
  for (const auto& [name, text] : contents.companions) {
    RETURN_IF_ERROR(MakeFolders((staging / name).parent_path()));
    RETURN_IF_ERROR(WriteFileAtomically(staging / name, text));
  }
  return RenameDurably(staging, folder);
}

}  // namespace traind
