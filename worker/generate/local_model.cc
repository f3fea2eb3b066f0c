#include "worker/generate/local_model.h"

#include "common/system/hardware.h"
#include "worker/model/weights.h"

namespace traind {

absl::StatusOr<std::unique_ptr<Device>> OpenLocalDevice(DeviceType type) {
  if (type == DeviceType::kCuda ||
      (type == DeviceType::kAuto && CountGpus() > 0))
    return OpenGpu(0);
  return OpenCpu(CountCores());
}

int64_t LocalMemoryBytes(const Device& device) {
  return device.place().is_cpu() ? AvailableMemoryBytes()
                                 : GpuMemoryBytes(0).value_or(0);
}

absl::StatusOr<LocalDevice> LocalDevice::Open(
    const DeviceArguments& arguments) {
  LocalDevice local;
  ASSIGN_OR_RETURN(local.device_,
                   OpenLocalDevice(ParseChoice<DeviceType>(arguments.device)
                                       .value_or(DeviceType::kAuto)));
  local.precision_ = arguments.precision;
  local.memory_bytes_ = LocalMemoryBytes(*local.device_);
  return local;
}

absl::StatusOr<std::unique_ptr<Decoder>> LocalDevice::Load(
    ModelSource& source, const Notify& notify) const {
  Device& device = *device_;
  // The allocator would keep the memory of an earlier model.
  device.ReleaseCachedMemory();
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  for (const std::string& line : source.notices) notify(line);
  const bool on_cpu = device.place().is_cpu();
  if (precision_ == "bf16" && !device.SupportsBf16())
    return BadSpec(
        "--precision: bf16 needs a GPU of compute capability 8.0 or later");
  const bool in_bf16 = precision_ == "bf16" ||
                       (precision_ == "auto" && !on_cpu &&
                        source.weight_type != "fp32" && device.SupportsBf16());
  auto model = std::make_unique<Decoder>(
      source.architecture, device,
      Parameters::Layout{
          .precision = in_bf16 ? Precision::kBf16 : Precision::kFp32,
          .frozen_in_bf16 = on_cpu && source.weight_type == "bf16"});
  RETURN_IF_ERROR(LoadSource(source, model->parameters()));
  return model;
}

}  // namespace traind
