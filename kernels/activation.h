#ifndef KERNELS_ACTIVATION_H_
#define KERNELS_ACTIVATION_H_

namespace traind::kernels {

enum class Activation { kGelu, kGeluTanh, kRelu, kSilu };

}  // namespace traind::kernels

#endif  // KERNELS_ACTIVATION_H_
