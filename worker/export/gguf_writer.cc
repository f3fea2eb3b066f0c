#include "worker/export/gguf_writer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <map>

#include "worker/device/torch_threads.h"
#include "worker/export/merged_weights.h"

namespace traind::gguf {
namespace {

// About this many values are converted at a time.
constexpr int64_t kSliceElements = 1 << 20;

Type TypeOf(const Tensor& tensor, Type wanted) {
  if (tensor.kind == Tensor::Kind::kExact) return Type::kF32;
  if (!IsQuantized(wanted)) return wanted;
  if (tensor.shape.back() % kBlockSize != 0) return Type::kF16;
  return tensor.kind == Tensor::Kind::kHead ? Type::kQ8 : wanted;
}

at::Tensor IndicesOf(const Order& order, int64_t first, int64_t count) {
  at::Tensor indices = at::empty({count}, at::kLong);
  auto* values = indices.data_ptr<int64_t>();
  for (int64_t i = 0; i < count; ++i) values[i] = order(first + i);
  return indices;
}

absl::Status WriteSlice(const at::Tensor& slice, Type type, AtomicFile& file) {
  const at::Tensor values = slice
                                .to(type == Type::kF16    ? at::kHalf
                                    : type == Type::kBf16 ? at::kBFloat16
                                                          : at::kFloat)
                                .contiguous();
  if (!IsQuantized(type)) {
    return file.Write(
        {static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  std::string bytes(BytesOf(type, values.numel()), '\0');
  const std::span all(values.const_data_ptr<float>(), values.numel());
  TorchThreads().parallel_for(
      values.numel() / kBlockSize, /*grain=*/1024,
      [&](int64_t begin, int64_t end) {
        Quantize(type,
                 all.subspan(begin * kBlockSize, (end - begin) * kBlockSize),
                 &bytes[BytesOf(type, begin * kBlockSize)]);
      });
  return file.Write(bytes);
}

absl::Status WriteTensor(const Tensor& tensor, const TensorInfo& info,
                         const at::Tensor& source, AtomicFile& file) {
  const int64_t width = tensor.shape.size() == 1 ? 1 : tensor.shape.back();
  const at::Tensor matrix =
      (tensor.transposed ? source.t() : source).reshape({-1, width});
  const int64_t rows = info.bytes() / BytesOf(info.type, width);
  const int64_t step = std::max<int64_t>(1, kSliceElements / width);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    at::Tensor slice =
        tensor.rows
            ? matrix.index_select(0, IndicesOf(tensor.rows, first, count))
            : matrix.narrow(0, first, count);
    if (tensor.columns)
      slice = slice.index_select(1, IndicesOf(tensor.columns, 0, width));
    if (tensor.offset != 0) slice = slice.to(at::kFloat).add(tensor.offset);
    if (tensor.negative_exp) slice = slice.to(at::kFloat).exp().neg();
    RETURN_IF_ERROR(WriteSlice(slice, info.type, file));
  }
  return file.Write(Padding(info.bytes()));
}

}  // namespace

absl::Status WriteFile(const ModelSource& source, const Layout& layout,
                       Type type, const Notify& notify, const Path& path) {
  ASSIGN_OR_RETURN(MergedWeights weights, MergedWeights::Open(source, notify));
  std::map<std::string, const Parameter*> parameters;
  for (const Parameter& parameter : weights.parameters()) {
    if (std::ranges::count(layout.tensors, parameter.name,
                           &Tensor::parameter) == 0)
      return Refusal(parameter.name, "llama.cpp has no place for this tensor");
    parameters[parameter.name] = &parameter;
  }
  std::vector<TensorInfo> infos;
  infos.reserve(layout.tensors.size());
  int unquantized = 0;
  for (const Tensor& tensor : layout.tensors) {
    infos.push_back({tensor.name, tensor.shape, TypeOf(tensor, type)});
    unquantized += IsQuantized(type) && infos.back().type == Type::kF16;
  }
  if (unquantized > 0) {
    notify(absl::StrCat("Notice: ", unquantized,
                        " matrices stay in F16, as the length of their rows is "
                        "no multiple of ",
                        kBlockSize));
  }
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file->Write(Header(layout.metadata, infos)));
  at::Tensor values;
  for (size_t i = 0; i < infos.size(); ++i) {
    const Tensor& tensor = layout.tensors[i];
    if (tensor.parameter.empty()) {
      values = at::tensor(tensor.values, at::kFloat);
    } else if (i == 0 || tensor.parameter != layout.tensors[i - 1].parameter) {
      values.reset();
      ASSIGN_OR_RETURN(
          values, weights.Read(*parameters.at(tensor.parameter),
                               LimitOf(infos[i].type), NameOf(infos[i].type)));
    }
    RETURN_IF_ERROR(WriteTensor(tensor, infos[i], values, *file));
  }
  return file->Commit();
}

}  // namespace traind::gguf
