#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "kernels/reference.h"
#include "kernels/reference_delta_rule.h"

namespace traind::kernels::reference {
namespace {

double WeightAt(const auto& norm, int64_t i) {
  return 1.0 * norm.weight.Get(i) + norm.weight_offset;
}

// Returns x under a soft cap, and the slope of that.
std::pair<double, double> SoftCap(double x, double cap) {
  if (cap == 0) return {x, 1};
  return {cap * std::tanh(x / cap), std::pow(std::cosh(x / cap), -2)};
}

void RunToken(const NormCall& call, int64_t token) {
  const int64_t row = token * call.width;
  const Values input = call.input + row;
  double mean = 0;
  for (int64_t i = 0; i < call.width; ++i) {
    if (call.branch)
      input.Set(i, call.previous[row + i] + call.branch.Get(row + i));
    if (call.centered) mean += 1.0 * input.Get(i) / call.width;
  }
  double variance = 0;
  for (int64_t i = 0; i < call.width; ++i)
    variance += std::pow(input.Get(i) - mean, 2) / call.width;
  const double inverse = 1 / std::sqrt(variance + call.eps);
  for (int64_t i = 0; i < call.width; ++i) {
    call.output.Set(row + i,
                    (input.Get(i) - mean) * inverse * WeightAt(call, i) +
                        (call.bias ? call.bias.Get(i) : 0));
  }
  call.mean_rstd[2 * token] = mean;
  call.mean_rstd[2 * token + 1] = inverse;
}

void RunToken(const NormBackwardCall& call, int64_t token) {
  const int64_t row = token * call.width;
  const double mean = call.mean_rstd[2 * token];
  const double inverse = call.mean_rstd[2 * token + 1];
  const auto unit = [&](int64_t i) {
    return (call.input.Get(row + i) - mean) * inverse;
  };
  const auto grad_unit = [&](int64_t i) {
    return 1.0 * call.grad_output.Get(row + i) * WeightAt(call, i);
  };
  double along_unit = 0;
  double along_ones = 0;
  for (int64_t i = 0; i < call.width; ++i) {
    along_unit += grad_unit(i) * unit(i) / call.width;
    if (call.centered) along_ones += grad_unit(i) / call.width;
  }
  float* sums =
      call.partial_sums + token / kTokensPerPartialSum * 2 * call.width;
  if (token % kTokensPerPartialSum == 0) std::fill_n(sums, 2 * call.width, 0);
  for (int64_t i = 0; i < call.width; ++i) {
    sums[i] += call.grad_output.Get(row + i) * unit(i);
    sums[call.width + i] += call.grad_output.Get(row + i);
    double sum = (grad_unit(i) - along_ones - unit(i) * along_unit) * inverse;
    if (call.grad_residual != nullptr) sum = call.grad_residual[row + i] += sum;
    if (call.grad_branch) call.grad_branch.Set(row + i, sum);
  }
}

double Function(Activation kind, double x) {
  using std::numbers::pi;
  if (kind == Activation::kRelu) return std::max(x, 0.0);
  if (kind == Activation::kSilu) return x / (1 + std::exp(-x));
  if (kind == Activation::kGelu)
    return x / 2 * (1 + std::erf(x / std::sqrt(2)));
  return x / 2 *
         (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
}

double Slope(Activation kind, double x) {
  if (kind == Activation::kRelu) return x <= 0 ? 0 : 1;
  constexpr double kStep = 1e-5;
  return (Function(kind, x + kStep) - Function(kind, x - kStep)) / (2 * kStep);
}

void RunToken(const ActivateCall& call, int64_t token) {
  const Values input = call.InputOf(token);
  const Values output = call.output + token * call.width;
  const double scale = call.scales != nullptr ? call.scales[token] : 1;
  double grad_scale = 0;
  for (int64_t i = 0; i < call.width; ++i) {
    const double x = input.Get(i);
    const double up = call.gated ? input.Get(call.width + i) : 1;
    if (call.backward) {
      grad_scale += output.Get(i) * Function(call.kind, x) * up;
      const double gradient = output.Get(i) * scale;
      input.Set(i, gradient * up * Slope(call.kind, x));
      if (call.gated)
        input.Set(call.width + i, gradient * Function(call.kind, x));
    }
    output.Set(i, Function(call.kind, x) * up * scale);
  }
  if (call.backward && call.scales != nullptr) call.scales[token] = grad_scale;
}

void RunToken(const SumRowsCall& call, int64_t token) {
  for (int64_t i = 0; i < call.width; ++i) {
    double sum = call.addend ? call.addend.Get(token * call.width + i) : 0;
    for (int64_t j = 0; j < call.count; ++j)
      sum += call.input.Get(call.rows[token * call.count + j] * call.width + i);
    call.output.Set(token * call.width + i, sum);
  }
}

// Computes column `i` of one token.
void Convolve(const ConvolutionCall& call, int64_t token, int64_t i) {
  using enum ConvolutionCall::Stage;
  const Values output = call.OutputOf(token);
  double sum = 0;
  for (int64_t back = 0; back < call.taps; ++back) {
    const double weight = call.WeightOf(back).Get(i);
    if (call.stage == kGradInput) {
      if (call.Sees(token + back, back))
        sum += weight * call.OutputOf(token + back).Get(i);
      continue;
    }
    const double input =
        call.Sees(token, back) ? call.InputOf(token - back).Get(i) : 0;
    sum += weight * input;
    if (call.stage != kGradWeight) continue;
    const int64_t group = token / ConvolutionCall::kTaskTokens;
    float& partial =
        call.partial_sums[((group + 1) * call.taps - 1 - back) * call.width +
                          i];
    if (token % ConvolutionCall::kTaskTokens == 0) partial = 0;
    if (call.Sees(token, back)) partial += output.Get(i) * input;
  }
  if (call.stage == kForward) output.Set(i, Function(call.kind, sum));
  if (call.stage == kGradSum)
    output.Set(i, output.Get(i) * Slope(call.kind, sum));
  if (call.stage == kGradInput) call.InputOf(token).Set(i, sum);
}

void RunToken(const ConvolutionCall& call, int64_t task) {
  // The first task does all the work.
  for (int64_t i = 0; task == 0 && i < call.tokens * call.width; ++i)
    Convolve(call, i / call.width, i % call.width);
}

void RunToken(const DeltaRuleCall& call, int64_t task) {
  RunDeltaRule(call, task);
}

void RunToken(const RopeCall& call, int64_t token) {
  for (int64_t head = 0; head < call.heads.count; ++head) {
    const Values values = call.heads.At(token, head);
    for (int64_t i = 0; i < call.pairs; ++i) {
      const double cosine = call.rope_cos_sin[2 * token * call.pairs + i];
      const double sine =
          call.direction * call.rope_cos_sin[(2 * token + 1) * call.pairs + i];
      const double x = values.Get(i);
      const double y = values.Get(call.pairs + i);
      values.Set(i, x * cosine - y * sine);
      values.Set(call.pairs + i, y * cosine + x * sine);
    }
  }
}

void RunToken(const HeadNormCall& call, int64_t token) {
  const int64_t width = call.head_dim, half = width / 2;
  const auto rotate = [&](std::vector<double>& x, double direction) {
    if (call.rope_cos_sin == nullptr) return;
    const float* rope_cos_sin = call.rope_cos_sin + token * width;
    for (int64_t i = 0; i < half; ++i) {
      const double cosine = rope_cos_sin[i],
                   sine = direction * rope_cos_sin[half + i];
      const double low = x[i], high = x[half + i];
      x[i] = low * cosine - high * sine;
      x[half + i] = high * cosine + low * sine;
    }
  };
  std::vector<double> grad_weight(width), result(width);
  for (int64_t head = 0; head < call.heads.count; ++head) {
    const Values values = call.heads.At(token, head);
    const Values input = call.SavedAt(token, head);
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) {
      if (!call.backward) input.Set(i, values.Get(i));
      squares += std::pow(input.Get(i), 2);
      result[i] = values.Get(i);
    }
    const double inverse = 1 / std::sqrt(squares / width + call.eps);
    if (call.backward) {
      rotate(result, -1);
      double along_unit = 0;
      for (int64_t i = 0; i < width; ++i) {
        grad_weight[i] += result[i] * input.Get(i) * inverse;
        result[i] *= WeightAt(call, i);
        along_unit += result[i] * input.Get(i) * inverse / width;
      }
      for (int64_t i = 0; i < width; ++i)
        result[i] = (result[i] - input.Get(i) * inverse * along_unit) * inverse;
    } else {
      for (int64_t i = 0; i < width; ++i)
        result[i] *= inverse * WeightAt(call, i);
      rotate(result, 1);
    }
    for (int64_t i = 0; i < width; ++i) values.Set(i, result[i]);
  }
  if (call.backward)
    std::ranges::copy(grad_weight, call.partial_sums + token * width);
}

double LogSumOfExps(const std::vector<double>& values) {
  const double highest = std::ranges::max(values);
  double sum = 0;
  for (const double value : values) sum += std::exp(value - highest);
  return highest + std::log(sum);
}

// These two serve a CrossEntropyCall and a DivergenceCall. The second follows
// the loss, and precedes the gradient.
double Wanted(const auto& call, int64_t token, int64_t i) {
  const double smoothing = call.label_smoothing;
  return (i == call.targets[token] ? 1 - smoothing : 0) +
         smoothing / call.vocab_size;
}

void WriteHit(const auto& call, int64_t token) {
  if (call.hits == nullptr) return;
  const Values row = call.logits + token * call.stride;
  int64_t best = 0;
  for (int64_t i = 1; i < call.vocab_size; ++i) {
    if (row.Get(i) > row.Get(best)) best = i;
  }
  call.hits[token] =
      best == call.targets[token] && !std::isnan(call.losses[token]);
}

// A logit of minus infinity does no harm where nothing is wanted.
double WantedSum(const auto& call, int64_t token,
                 const std::vector<double>& values) {
  double sum = 0;
  for (int64_t i = 0; i < call.vocab_size; ++i) {
    const double wanted = Wanted(call, token, i);
    if (wanted > 0) sum += wanted * values[i];
  }
  return sum;
}

void RunToken(const NoiseCall& call, int64_t token) {
  const DropoutRowKey key =
      MakeRowKey({.token_keys = call.token_keys, .site = call.site}, 0, token);
  for (int64_t i = 0; i < call.width; ++i) {
    call.values[token * call.width + i] +=
        call.scale / std::sqrt(call.lengths[token] * call.width) *
        UniformAt(key, i);
  }
}

void RunToken(const CrossEntropyCall& call, int64_t token) {
  const Values row = call.logits + token * call.stride;
  std::vector<double> logits(call.vocab_size);
  for (int64_t i = 0; i < call.vocab_size; ++i)
    logits[i] = SoftCap(row.Get(i), call.softcap).first;
  const double logsumexp = LogSumOfExps(logits);
  call.losses[token] = logsumexp - WantedSum(call, token, logits);
  WriteHit(call, token);
  for (int64_t i = 0; call.backward && i < call.vocab_size; ++i) {
    row.Set(i, (std::exp(logits[i] - logsumexp) - Wanted(call, token, i)) *
                   SoftCap(row.Get(i), call.softcap).second);
  }
}

double Dot(Values a, Values b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += 1.0 * a.Get(i) * b.Get(i);
  return sum;
}

std::vector<double> LogSoftmax(Values row, int64_t width, double softcap,
                               double temperature) {
  std::vector<double> logits(width);
  for (int64_t i = 0; i < width; ++i)
    logits[i] = SoftCap(row.Get(i), softcap).first / temperature;
  const double logsumexp = LogSumOfExps(logits);
  for (double& logit : logits) logit -= logsumexp;
  return logits;
}

void RunToken(const DivergenceCall& call, int64_t token) {
  const int64_t width = call.vocab_size;
  const Values row = call.logits + token * call.stride;
  const auto plain = LogSoftmax(row, width, call.softcap, 1);
  const auto log_q = LogSoftmax(row, width, call.softcap, call.temperature);
  const auto log_p = LogSoftmax(call.teacher_logits + token * call.stride,
                                width, call.teacher_softcap, call.temperature);
  const double beta = call.beta;
  double divergence = 0, summed_slopes = 0;
  // Holds the slope of the divergence along each log q, if those were free.
  std::vector<double> slopes(width);
  for (int64_t i = 0; i < width; ++i) {
    const double p = std::exp(log_p[i]), q = std::exp(log_q[i]);
    if (beta == 0) {
      divergence += p * (log_p[i] - log_q[i]);
      slopes[i] = -p;
    } else if (beta == 1) {
      divergence += q * (log_q[i] - log_p[i]);
      slopes[i] = q * (log_q[i] - log_p[i] + 1);
    } else {
      const double log_m = LogSumOfExps(
          {std::log(beta) + log_p[i], std::log(1 - beta) + log_q[i]});
      slopes[i] = (1 - beta) * q * (log_q[i] - log_m);
      divergence += beta * p * (log_p[i] - log_m) + slopes[i];
    }
    summed_slopes += slopes[i];
  }
  const double alpha = call.alpha;
  call.losses[token] =
      alpha * divergence - (1 - alpha) * WantedSum(call, token, plain);
  WriteHit(call, token);
  for (int64_t i = 0; i < width; ++i) {
    const double soft = slopes[i] - std::exp(log_q[i]) * summed_slopes;
    const double hard = std::exp(plain[i]) - Wanted(call, token, i);
    row.Set(i, (alpha * soft / call.temperature + (1 - alpha) * hard) *
                   SoftCap(row.Get(i), call.softcap).second);
  }
}

void RunToken(const CachedAttentionCall& call, int64_t task) {
  const int64_t token = task / call.query.count, head = task % call.query.count;
  const int64_t width = call.head_dim, first = call.FirstSeen(token);
  const int64_t start = call.CacheOf(token, head) + first * width;
  std::vector<double> scores(call.positions[token] + 1 - first);
  for (int64_t seen = 0; seen < std::ssize(scores); ++seen) {
    const double dot = Dot(call.query.At(token, head),
                           call.keys + (start + seen * width), width);
    scores[seen] = SoftCap(call.scale * dot, call.softcap).first;
  }
  const double logsumexp = LogSumOfExps(scores);
  for (int64_t i = 0; i < width; ++i) {
    double sum = 0;
    for (int64_t seen = 0; seen < std::ssize(scores); ++seen) {
      sum += std::exp(scores[seen] - logsumexp) *
             call.values.Get(start + seen * width + i);
    }
    call.output.At(token, head).Set(i, sum);
  }
}

// Holds the attention probabilities of one head of one token.
struct Softmax {
  int64_t token, head, first_key;
  double logsumexp;
  // These have an entry for each key from `first_key` on. Dropout multiplies a
  // weight by its factor, and a slope is that of the score by the dot product.
  std::vector<double> weights, factors, slopes;
};

Softmax SoftmaxOf(const AttentionCall& call, int64_t start, int64_t token,
                  int64_t head) {
  Softmax row{
      token, head,
      call.window > 0 ? std::max(start, token + 1 - call.window) : start};
  const DropoutCall& dropout = call.dropout;
  for (int64_t key = row.first_key; key <= token; ++key) {
    const auto [score, slope] =
        SoftCap(call.scale * Dot(call.query.At(token, head),
                                 call.key.At(key, call.SharedHead(head)),
                                 call.head_dim),
                call.softcap);
    row.weights.push_back(score);
    row.slopes.push_back(call.scale * slope);
    const bool dropped =
        dropout.rate > 0 &&
        IsDropped(dropout, MakeRowKey(dropout, head, token), key - start);
    row.factors.push_back(dropped ? 0 : dropout.scale());
  }
  row.logsumexp = LogSumOfExps(row.weights);
  for (double& weight : row.weights) weight = std::exp(weight - row.logsumexp);
  return row;
}

std::vector<Softmax> AllSoftmaxes(const AttentionCall& call) {
  std::vector<Softmax> rows;
  for (const int64_t* start = call.cu_seqlens;
       start < call.cu_seqlens + call.segments; ++start) {
    for (int64_t token = start[0]; token < start[1]; ++token) {
      for (int64_t head = 0; head < call.query.count; ++head) {
        rows.push_back(SoftmaxOf(call, *start, token, head));
      }
    }
  }
  return rows;
}

// Adds up what goes to some heads, so that it is rounded only once.
class HeadSums {
 public:
  HeadSums(const Heads& heads, const AttentionCall& call)
      : heads_(heads),
        width_(call.head_dim),
        sums_(call.tokens() * heads.count * width_) {}

  void Add(int64_t token, int64_t head, double factor, Values values) {
    for (int64_t i = 0; i < width_; ++i) {
      sums_[(token * heads_.count + head) * width_ + i] +=
          factor * values.Get(i);
    }
  }

  void Store() const {
    for (int64_t i = 0; i < std::ssize(sums_); ++i) {
      const int64_t row = i / width_;
      heads_.At(row / heads_.count, row % heads_.count)
          .Set(i % width_, sums_[i]);
    }
  }

 private:
  Heads heads_;
  int64_t width_;
  std::vector<double> sums_;
};

void RunToken(const DequantizeCall& call, int64_t task) {
  const int64_t first = task * DequantizeCall::kTaskSize;
  const int64_t end = Min(call.elements, first + DequantizeCall::kTaskSize);
  for (int64_t i = first; i < end; ++i)
    call.output.Set(i, FourBitElement(call.levels, call.blocks, i));
}

float RightFactor(const GemmCall& call, int64_t row, int64_t column) {
  const Matrix& b = call.b;
  if (call.b_blocks == nullptr) return b.At(row, column).Get(0);
  const float exact =
      FourBitElement(call.b_levels, call.b_blocks,
                     row * b.row_stride + column * b.column_stride);
  return b.values.bf16 ? scalar::FromBf16(scalar::ToNearestBf16(exact)) : exact;
}

}  // namespace

void Run(const LayerCall& call) {
  std::visit(
      [](const auto& one) {
        for (int64_t token = 0; token < TasksOf(one); ++token)
          RunToken(one, token);
      },
      call);
}

void Gemm(const GemmCall& call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    for (int64_t column = 0; column < call.columns; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < call.depth; ++i) {
        sum += 1.0 * call.a.At(row, i).Get(0) * RightFactor(call, i, column);
      }
      sum *= call.alpha;
      if (call.addend.values) sum += call.addend.At(row, column).Get(0);
      call.c.At(row, column).Set(0, sum);
    }
  }
}

void Attend(const AttentionCall& call) {
  HeadSums output(call.output, call);
  for (const Softmax& row : AllSoftmaxes(call)) {
    call.logsumexp[row.head * call.tokens() + row.token] = row.logsumexp;
    for (int64_t i = 0; i < std::ssize(row.weights); ++i) {
      output.Add(row.token, row.head, row.weights[i] * row.factors[i],
                 call.value.At(row.first_key + i, call.SharedHead(row.head)));
    }
  }
  output.Store();
}

void AttendBackward(const AttentionBackwardCall& call) {
  const AttentionCall& in = call.forward;
  HeadSums grad_query(call.grad_query, in), grad_key(call.grad_key, in),
      grad_value(call.grad_value, in);
  for (const Softmax& row : AllSoftmaxes(in)) {
    const int64_t shared = in.SharedHead(row.head);
    const Values grad_output = call.grad_output.At(row.token, row.head);
    // This equals rowsum(P * dP), the term that the softmax's gradient
    // subtracts.
    const double mean =
        Dot(grad_output, in.output.At(row.token, row.head), in.head_dim);
    for (int64_t i = 0; i < std::ssize(row.weights); ++i) {
      const int64_t key = row.first_key + i;
      const double grad_weight =
          row.factors[i] *
          Dot(grad_output, in.value.At(key, shared), in.head_dim);
      const double grad_dot =
          row.weights[i] * (grad_weight - mean) * row.slopes[i];
      grad_query.Add(row.token, row.head, grad_dot, in.key.At(key, shared));
      grad_key.Add(key, shared, grad_dot, in.query.At(row.token, row.head));
      grad_value.Add(key, shared, row.weights[i] * row.factors[i], grad_output);
    }
  }
  grad_query.Store();
  grad_key.Store();
  grad_value.Store();
}

}  // namespace traind::kernels::reference
