// Defines enums for the spec keys that take one of a few words. The proto
// stores the words as strings, and other code reads them through this file.
#ifndef COMMON_SPEC_CHOICES_H_
#define COMMON_SPEC_CHOICES_H_

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "traind/v1/spec.pb.h"

namespace traind {

enum class DeviceType { kAuto, kCpu, kCuda };

// Gradients are fp32 in all three precisions.
enum class Precision {
  kFp32,
  // The model computes with bf16 weights, rounded from fp32 master weights.
  kBf16Mixed,
  kBf16,
};

enum class Overlong { kTruncate, kDrop, kFail };
enum class OnBadRecord { kFail, kSkip };
enum class AttentionScope { kDocument, kWindow };
enum class WeightBy { kSamples, kTokens, kDocuments };
enum class ReplayUnit { kSamples, kTokens };
enum class ReplayLoss { kCrossEntropy, kKl };
enum class ObjectiveType { kSft, kDpo, kIpo, kOrpo, kSimpo, kKto, kDistill };
// kCompletion trains what kResponse does, and also what the chat template
// writes after the last answer's stop token, as TRL does with a `completion`.
enum class TrainOn { kResponse, kAll, kLast, kCompletion };
enum class SampleKind { kWindow, kDocument };
enum class ScheduleType {
  kCosine,
  kLinear,
  kConstant,
  kWsd,
  kInfiniteCosine,
  kInfiniteInverseSqrt,
};

// Holds the names that a spec gives to an enum's values, in their order.
template <typename Enum>
inline constexpr std::array<const char*, 0> kChoiceNames = {};

template <>
inline constexpr std::array kChoiceNames<DeviceType> = {"auto", "cpu", "cuda"};
template <>
inline constexpr std::array kChoiceNames<Precision> = {"fp32", "bf16_mixed",
                                                       "bf16"};
template <>
inline constexpr std::array kChoiceNames<Overlong> = {"truncate", "drop",
                                                      "fail"};
template <>
inline constexpr std::array kChoiceNames<OnBadRecord> = {"fail", "skip"};
template <>
inline constexpr std::array kChoiceNames<AttentionScope> = {"document",
                                                            "window"};
template <>
inline constexpr std::array kChoiceNames<WeightBy> = {"samples", "tokens",
                                                      "documents"};
template <>
inline constexpr std::array kChoiceNames<ReplayUnit> = {"samples", "tokens"};
template <>
inline constexpr std::array kChoiceNames<ReplayLoss> = {"cross_entropy", "kl"};
template <>
inline constexpr std::array kChoiceNames<ObjectiveType> = {
    "sft", "dpo", "ipo", "orpo", "simpo", "kto", "distill"};
template <>
inline constexpr std::array kChoiceNames<TrainOn> = {"response", "all", "last",
                                                     "completion"};
template <>
inline constexpr std::array kChoiceNames<SampleKind> = {"window", "document"};
template <>
inline constexpr std::array kChoiceNames<ScheduleType> = {
    "cosine", "linear",          "constant",
    "wsd",    "infinite_cosine", "infinite_inverse_sqrt"};

template <typename Enum>
std::vector<std::string> ChoiceNames() {
  return {kChoiceNames<Enum>.begin(), kChoiceNames<Enum>.end()};
}

template <typename Enum>
std::string NameOfChoice(Enum value) {
  return kChoiceNames<Enum>[static_cast<size_t>(value)];
}

// Returns the value that has this name, or nothing if no value has it.
template <typename Enum>
std::optional<Enum> ParseChoice(std::string_view name) {
  const auto& names = kChoiceNames<Enum>;
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

// Each of these reads one key. An unset key gives the enum's first value.
inline DeviceType DeviceOf(const v1::JobSpec& spec) {
  return ParseChoice<DeviceType>(spec.resources().device())
      .value_or(DeviceType{});
}
inline Precision PrecisionOf(const v1::TrainerSpec& trainer) {
  return ParseChoice<Precision>(trainer.precision()).value_or(Precision{});
}
inline Overlong OverlongOf(const v1::DataSpec& data) {
  return ParseChoice<Overlong>(data.overlong()).value_or(Overlong{});
}
inline OnBadRecord OnBadRecordOf(const v1::DataSpec& data) {
  return ParseChoice<OnBadRecord>(data.on_bad_record()).value_or(OnBadRecord{});
}
inline AttentionScope AttentionScopeOf(const v1::DataSpec& data) {
  return ParseChoice<AttentionScope>(data.attention())
      .value_or(AttentionScope{});
}
// `section` is the spec's `data` or its `replay`.
template <typename Section>
WeightBy WeightByOf(const Section& section) {
  return ParseChoice<WeightBy>(section.weight_by()).value_or(WeightBy{});
}
inline ReplayUnit UnitOf(const v1::ReplaySpec& replay) {
  return ParseChoice<ReplayUnit>(replay.unit()).value_or(ReplayUnit{});
}
inline ReplayLoss LossOf(const v1::ReplaySpec& replay) {
  return ParseChoice<ReplayLoss>(replay.loss()).value_or(ReplayLoss{});
}
inline ObjectiveType ObjectiveOf(const v1::JobSpec& spec) {
  return ParseChoice<ObjectiveType>(spec.trainer().objective().type())
      .value_or(ObjectiveType{});
}
inline ScheduleType TypeOf(const v1::ScheduleSpec& schedule) {
  return ParseChoice<ScheduleType>(schedule.type()).value_or(ScheduleType{});
}

// Returns true if the objective learns from better and worse answers.
inline bool LearnsPreferences(ObjectiveType type) {
  return type != ObjectiveType::kSft && type != ObjectiveType::kDistill;
}

// Returns true if the objective's rewards are relative to the starting model.
inline bool HasReference(ObjectiveType type) {
  return type == ObjectiveType::kDpo || type == ObjectiveType::kIpo ||
         type == ObjectiveType::kKto;
}

// Returns the number of tokens in a packed row. A preference pair must fit in
// one, and each of its halves may be as long as any example.
inline int RowLengthOf(const v1::JobSpec& spec) {
  return spec.data().max_seq_len() *
         (LearnsPreferences(ObjectiveOf(spec)) ? 2 : 1);
}

// Returns the number of ranks that share a copy of the weights, or nothing if
// the spec does not shard them.
inline std::optional<int> ShardSizeOf(const v1::JobSpec& spec) {
  if (spec.trainer().has_dp_shard_size()) return spec.trainer().dp_shard_size();
  if (spec.trainer().shard_weights()) return spec.resources().ranks();
  return std::nullopt;
}

// These two keys stay unset in a source that they do not apply to.
inline std::optional<TrainOn> TrainOnOf(const v1::SourceSpec& source) {
  return ParseChoice<TrainOn>(source.train_on());
}
inline std::optional<SampleKind> SampleKindOf(const v1::SourceSpec& source) {
  return ParseChoice<SampleKind>(source.sample());
}

}  // namespace traind

#endif  // COMMON_SPEC_CHOICES_H_
