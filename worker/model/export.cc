#include "worker/model/export.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/fs/folders.h"
#include "worker/dist/progress_counters.h"
#include "worker/hub/json_file.h"
#include "worker/model/bitsandbytes.h"
#include "worker/model/four_bit.h"
#include "worker/model/source_weights.h"
#include "worker/model/stored_names.h"

namespace traind {
namespace {

// Converted at a time.
constexpr int64_t kSliceElements = 1 << 21;

using Sink = absl::FunctionRef<absl::Status(std::string_view)>;

TensorEntry StoredAs(const WeightStream::Entry& entry) {
  if (!entry.label.empty())
    return {entry.name, entry.label, entry.shape,
            static_cast<size_t>(entry.bytes)};
  return {entry.name,
          entry.type == at::kFloat  ? "F32"
          : entry.type == at::kHalf ? "F16"
                                    : "BF16",
          entry.shape,
          c10::multiply_integers(entry.shape) * c10::elementSize(entry.type)};
}

absl::Status WriteTensor(const at::Tensor& tensor, at::ScalarType type,
                         Sink sink) {
  for (const at::Tensor& slice : tensor.flatten().split(kSliceElements)) {
    const at::Tensor host = Aligned(slice).to(at::kCPU, type);
    RETURN_IF_ERROR(
        sink({static_cast<const char*>(host.const_data_ptr()), host.nbytes()}));
  }
  return absl::OkStatus();
}

// Describes one file of an export.
struct Shard {
  std::string file;
  std::vector<TensorEntry> tensors;
};

std::vector<Shard> CutIntoShards(const Export& contents) {
  std::vector<Shard> shards;
  int64_t room = 0;
  for (const WeightStream::Entry& entry : contents.weights.entries) {
    TensorEntry stored = StoredAs(entry);
    const int64_t bytes = stored.bytes;
    if (bytes > room) {
      shards.emplace_back();
      room = contents.max_shard_bytes;
    }
    shards.back().tensors.push_back(std::move(stored));
    room -= bytes;
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].file = shards.size() == 1
                         ? contents.weights_file
                         : absl::StrFormat("model-%05d-of-%05d.safetensors",
                                           i + 1, shards.size());
  }
  return shards;
}

std::string IndexOf(const std::vector<Shard>& shards) {
  Json index;
  int64_t total = 0;
  for (const Shard& shard : shards) {
    for (const TensorEntry& tensor : shard.tensors) {
      index["weight_map"][tensor.name] = shard.file;
      total += tensor.bytes;
    }
  }
  index["metadata"]["total_size"] = total;
  return index.dump(2) + "\n";
}

absl::Status WriteShards(const WeightStream& weights,
                         const std::vector<Shard>& shards, const Path& folder) {
  auto entry = weights.entries.begin();
  auto shard = shards.begin();
  size_t written = 0;
  std::unique_ptr<AtomicFile> file;
  const auto write = [&](std::string_view bytes) {
    NoteProgress();
    return file->Write(bytes);
  };
  return weights.visit([&](const at::Tensor& tensor) -> absl::Status {
    if (written == 0) {
      ASSIGN_OR_RETURN(file, AtomicFile::Create(folder / shard->file));
      RETURN_IF_ERROR(write(SafetensorsHeader(shard->tensors)));
    }
    RETURN_IF_ERROR(WriteTensor(tensor, entry++->type, write));
    if (++written < shard->tensors.size()) return absl::OkStatus();
    written = 0;
    ++shard;
    return file->Commit();
  });
}

}  // namespace

WeightStream WeightStream::Of(NamedTensors tensors,
                              std::optional<at::ScalarType> type) {
  WeightStream stream;
  for (const auto& [name, tensor] : tensors) {
    stream.entries.push_back(
        {name, tensor.sizes().vec(), type.value_or(tensor.scalar_type())});
  }
  stream.visit = [tensors = std::move(tensors)](TensorVisitor visit) {
    for (const auto& [name, tensor] : tensors) RETURN_IF_ERROR(visit(tensor));
    return absl::OkStatus();
  };
  return stream;
}

WeightStream WeightStream::Describing(const std::deque<Parameter>& parameters,
                                      at::ScalarType type) {
  WeightStream stream;
  for (const Parameter& parameter : parameters)
    stream.entries.push_back({parameter.name, parameter.shape, type});
  return stream;
}

void WeightStream::UsePublishedLayout(const ModuleNames& names) {
  // Has the number of entries that each tensor becomes.
  std::vector<int64_t> pieces;
  for (const Entry& whole : std::exchange(entries, {})) {
    std::vector<Parameter> parts = {{.name = whole.name, .shape = whole.shape}};
    if (auto matrices = ExpertMatricesOf(parts[0], names);
        names.experts_were_modules && !matrices.empty())
      parts = std::move(matrices);
    for (const Parameter& part : parts)
      entries.push_back(
          {ExportedNameOf(names, part.name), part.shape, whole.type});
    pieces.push_back(std::ssize(parts));
  }
  visit = [pieces, inner = std::move(visit)](TensorVisitor visitor) {
    auto count = pieces.begin();
    return inner([&](const at::Tensor& tensor) {
      for (const at::Tensor& piece : tensor.flatten().chunk(*count++))
        RETURN_IF_ERROR(visitor(piece));
      return absl::OkStatus();
    });
  };
}

absl::Status WeightStream::Append(StoredTensors stored) {
  std::vector<FourBitTensor> four_bit;
  for (const auto& [name, tensor] : StoredTensors(stored)) {
    if (!IsFourBit(name, stored)) continue;
    ASSIGN_OR_RETURN(FourBitTensor matrix,
                     FourBitTensor::Extract(name, stored));
    entries.push_back({name, matrix.shape(), at::kBFloat16});
    four_bit.push_back(std::move(matrix));
  }
  for (const auto& [name, tensor] : stored)
    entries.push_back({name, tensor.shape, at::kByte, tensor.dtype,
                       std::ssize(tensor.bytes)});
  visit = [four_bit, stored, inner = std::move(visit)](TensorVisitor visitor) {
    RETURN_IF_ERROR(inner(visitor));
    for (const FourBitTensor& matrix : four_bit)
      RETURN_IF_ERROR(
          visitor(Dequantize(BlocksOf(matrix), matrix.type(), matrix.shape())));
    for (const auto& [name, tensor] : stored) {
      RETURN_IF_ERROR(
          visitor(at::from_blob(const_cast<char*>(tensor.bytes.data()),
                                {std::ssize(tensor.bytes)}, at::kByte)));
      tensor.ReleasePages();
    }
    return absl::OkStatus();
  };
  return absl::OkStatus();
}

at::ScalarType WeightTypeNamed(std::string_view name) {
  if (name == "fp16") return at::kHalf;
  return name == "bf16" ? at::kBFloat16 : at::kFloat;
}

absl::Status WriteWeights(const WeightStream& weights, Sink sink) {
  std::vector<TensorEntry> stored;
  stored.reserve(weights.entries.size());
  for (const WeightStream::Entry& entry : weights.entries)
    stored.push_back(StoredAs(entry));
  RETURN_IF_ERROR(sink(SafetensorsHeader(stored)));
  auto entry = weights.entries.begin();
  return weights.visit([&](const at::Tensor& tensor) {
    return WriteTensor(tensor, entry++->type, sink);
  });
}

absl::Status WriteExport(Export contents, const Path& staging,
                         const Path& folder) {
  const std::vector<Shard> shards = CutIntoShards(contents);
  RETURN_IF_ERROR(MakeOneFolder(staging));
  RETURN_IF_ERROR(WriteShards(contents.weights, shards, staging));
  if (shards.size() > 1) contents.companions[kIndexFile] = IndexOf(shards);
  for (const auto& [name, text] : contents.companions) {
    RETURN_IF_ERROR(MakeFolders((staging / name).parent_path()));
    RETURN_IF_ERROR(WriteFileAtomically(staging / name, text));
  }
  return RenameDurably(staging, folder);
}

}  // namespace traind
