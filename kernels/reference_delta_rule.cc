#include "kernels/reference_delta_rule.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace traind::kernels::reference {
namespace {

// A matrix is one too, with a row for each element of a key.
using Vector = std::vector<double>;

Vector Read(Values values, int64_t count) {
  Vector result(count);
  for (int64_t i = 0; i < count; ++i) result[i] = values.Get(i);
  return result;
}

void Write(const Vector& vector, Values values) {
  for (size_t i = 0; i < vector.size(); ++i) values.Set(i, vector[i]);
}

double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector Scaled(Vector vector, double factor) {
  for (double& value : vector) value *= factor;
  return vector;
}

Vector Minus(Vector a, const Vector& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] -= b[i];
  return a;
}

// Returns matrix value.
Vector TimesValue(const Vector& matrix, const Vector& value) {
  Vector key(matrix.size() / value.size());
  for (size_t i = 0; i < matrix.size(); ++i)
    key[i / value.size()] += matrix[i] * value[i % value.size()];
  return key;
}

// Returns matrix^T key.
Vector TimesKey(const Vector& matrix, const Vector& key) {
  Vector value(matrix.size() / key.size());
  for (size_t i = 0; i < matrix.size(); ++i)
    value[i % value.size()] += matrix[i] * key[i / value.size()];
  return value;
}

// Returns matrix + key value^T.
Vector PlusOuter(Vector matrix, const Vector& key, const Vector& value) {
  for (size_t i = 0; i < matrix.size(); ++i)
    matrix[i] += key[i / value.size()] * value[i % value.size()];
  return matrix;
}

// A query or a key that has been scaled to a length.
struct Normalized {
  Normalized(const Vector& raw, double length)
      : length(length),
        factor(length / std::sqrt(Dot(raw, raw) + DeltaRuleCall::kEps)),
        result(Scaled(raw, factor)) {}

  Vector Backward(const Vector& gradient) const {
    const double along = Dot(result, gradient) / (length * length);
    return Scaled(Minus(gradient, Scaled(result, along)), factor);
  }

  double length, factor;
  Vector result;
};

struct Step {
  Normalized query, key;
  double decay, beta;
  // These are the state after the decay, what it gets wrong about the value,
  // and the state after the update.
  Vector decayed, error, state;
};

}  // namespace

void RunDeltaRule(const DeltaRuleCall& call, int64_t task) {
  const int64_t heads = call.value.count, head = task % heads;
  const int64_t start = call.cu_seqlens[task / heads];
  const int64_t end = call.cu_seqlens[task / heads + 1];
  const int64_t size = call.key_dim * call.value_dim;
  Vector state(size);
  if (call.running_state != nullptr)
    state = Read({call.running_state + head * size}, size);

  std::vector<Step> steps;
  for (int64_t token = start; token < end; ++token) {
    if (!call.backward && call.states != nullptr && token > start &&
        (token - start) % DeltaRuleCall::kChunk == 0)
      Write(state, {call.StateBefore(token, head)});
    Step step{{Read(call.query.At(token, call.KeyHead(head)), call.key_dim),
               1 / std::sqrt(call.key_dim)},
              {Read(call.key.At(token, call.KeyHead(head)), call.key_dim), 1},
              std::exp(1.0 * call.log_decay[token * heads + head]),
              call.beta[token * heads + head]};
    step.decayed = Scaled(state, step.decay);
    step.error = Minus(Read(call.value.At(token, head), call.value_dim),
                       TimesKey(step.decayed, step.key.result));
    state = step.state =
        PlusOuter(step.decayed, step.key.result, Scaled(step.error, step.beta));
    if (!call.backward)
      Write(TimesKey(state, step.query.result), call.output.At(token, head));
    steps.push_back(std::move(step));
  }
  if (call.running_state != nullptr)
    Write(state, {call.running_state + head * size});

  Vector grad_state(size);
  for (int64_t token = end - 1; call.backward && token >= start; --token) {
    const Step& step = steps[token - start];
    const Vector grad_output =
        Read(call.output.At(token, head), call.value_dim);
    grad_state = PlusOuter(grad_state, step.query.result, grad_output);
    const Vector grad_update = TimesKey(grad_state, step.key.result);
    const Vector grad_value = Scaled(grad_update, step.beta);
    Write(grad_value, call.grad_value.At(token, head));
    Write(step.query.Backward(TimesValue(step.state, grad_output)),
          call.grad_query.At(token, head));
    Write(step.key.Backward(
              Minus(TimesValue(grad_state, Scaled(step.error, step.beta)),
                    TimesValue(step.decayed, grad_value))),
          call.grad_key.At(token, head));
    call.beta[token * heads + head] = Dot(grad_update, step.error);
    grad_state = PlusOuter(grad_state, step.key.result, Scaled(grad_value, -1));
    call.log_decay[token * heads + head] = Dot(grad_state, step.decayed);
    grad_state = Scaled(grad_state, step.decay);
  }
}

}  // namespace traind::kernels::reference
