#include "worker/model/weights.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/folders.h"
#include "worker/data/permutation.h"
#include "worker/dist/pulse.h"

namespace traind {
namespace {

absl::Status CopyStored(const StoredTensor& stored,
                        const Parameter& parameter) {
  static const auto* const kTypes = new std::map<std::string, at::ScalarType>{
      {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  if (!kTypes->contains(stored.dtype)) {
    return Failure("the tensor ", parameter.name, " is ", stored.dtype,
                   "; only F32, F16 and BF16 are supported");
  }
  if (stored.shape != parameter.shape) {
    return Failure("the tensor ", parameter.name, " has the shape [",
                   absl::StrJoin(stored.shape, ", "),
                   "], but the config gives [",
                   absl::StrJoin(parameter.shape, ", "), "]");
  }
  const at::Tensor aligned = at::empty(stored.shape, kTypes->at(stored.dtype));
  std::memcpy(aligned.data_ptr(), stored.bytes.data(), stored.bytes.size());
  parameter.Assign(aligned);
  // Or the whole file would count towards the rank's peak memory.
  const size_t into_page =
      reinterpret_cast<uintptr_t>(stored.bytes.data()) % getpagesize();
  if (!stored.file.bytes().empty()) {
    madvise(const_cast<char*>(stored.bytes.data()) - into_page,
            stored.bytes.size() + into_page, MADV_DONTNEED);
  }
  return absl::OkStatus();
}

// Constants that older checkpoints store, and a tied head stored twice.
bool IsRedundant(std::string_view name, const ModuleNames& names) {
  return name.ends_with(".attn.bias") || name.ends_with(".masked_bias") ||
         name.ends_with(".inv_freq") || name == names.head + ".weight";
}

}  // namespace

void InitializeWeights(const Parameters& parameters, uint64_t seed) {
  for (const Parameter& parameter : parameters.all()) {
    uint64_t key = seed;
    for (const char letter : parameter.name) key = CombineKeys(key, letter);
    parameter.Assign(at::empty(parameter.shape)
                         .normal_(parameter.init_mean, parameter.init_deviation,
                                  at::detail::createCPUGenerator(key)));
  }
}

absl::Status LoadWeights(const Parameters& parameters, const ModuleNames& names,
                         StoredTensors stored) {
  for (const Parameter& parameter : parameters.all()) {
    auto found = stored.find(parameter.name);
    if (found == stored.end()) {
      found = stored.find(
          std::string(absl::StripPrefix(parameter.name, names.body)));
    }
    if (found == stored.end()) {
      return Failure("the weights lack the tensor ", parameter.name);
    }
    RETURN_IF_ERROR(CopyStored(found->second, parameter));
    stored.erase(found);
    NoteProgress();
  }
  for (const auto& [name, tensor] : stored) {
    if (IsRedundant(name, names)) continue;
    return Failure("the config gives the tensor ", name, " no place");
  }
  return absl::OkStatus();
}

absl::Status WriteWeights(
    const NamedTensors& weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink) {
  std::vector<TensorEntry> entries;
  for (const auto& [name, tensor] : weights) {
    entries.push_back({name,
                       tensor.scalar_type() == at::kFloat ? "F32" : "BF16",
                       tensor.sizes().vec(), tensor.nbytes()});
  }
  RETURN_IF_ERROR(sink(SafetensorsHeader(entries)));
  for (const auto& [name, tensor] : weights) {
    const at::Tensor host = tensor.cpu();
    RETURN_IF_ERROR(
        sink({static_cast<const char*>(host.const_data_ptr()), host.nbytes()}));
  }
  return absl::OkStatus();
}

absl::Status ExportModel(const NamedTensors& weights,
                         const std::map<std::string, std::string>& other_files,
                         const Path& staging, const Path& folder) {
  RETURN_IF_ERROR(MakeOneFolder(staging));
  for (const auto& [name, contents] : other_files) {
    RETURN_IF_ERROR(WriteFileAtomically(staging / name, contents));
  }
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(staging / kWeightsFile));
  RETURN_IF_ERROR(WriteWeights(weights, [&](std::string_view bytes) {
    NoteProgress();
    return file->Write(bytes);
  }));
  RETURN_IF_ERROR(file->Commit());
  return RenameDurably(staging, folder);
}

}  // namespace traind
