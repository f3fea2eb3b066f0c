#include "worker/data/formats/token_rows.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/match.h"

namespace traind {
namespace {

using Numbers = std::vector<int32_t>;

absl::StatusOr<Numbers> NumbersOf(const Field& field, const Reading& reading) {
  const auto fault = [&] {
    const bool shortened =
        absl::StrContains(StringOf(field.value).value_or(""), "...");
    return Failure(Quoted(field.key), " is not a list of whole numbers",
                   shortened ? "; NumPy has shortened it with '...', so save "
                               "the table as JSON Lines or Parquet"
                             : "");
  };
  const Unwrapped given(field.value, reading);
  std::optional<dom::array> list = given.list();
  if (!list) return fault();
  // A tokenizer that returns tensors wraps each row in a batch of one.
  if (dom::array inner; list->size() == 1 && !list->at(0).get(inner))
    list = inner;
  Numbers numbers;
  numbers.reserve(list->size());
  for (const dom::element entry : *list) {
    double number;
    if (bool truth; !entry.get(truth)) {
      number = truth;
    } else if (entry.get(number) || number != std::trunc(number) ||
               std::abs(number) > std::numeric_limits<int32_t>::max()) {
      return fault();
    }
    numbers.push_back(static_cast<int32_t>(number));
  }
  return numbers;
}

absl::Status Lacks(std::string_view key, const Fields& row) {
  return Failure(Quoted(key), " is missing or null; ",
                 DescribeKeys(row.Keys()));
}

class TokenRow {
 public:
  TokenRow(Fields& row, Reading& reading) : row_(row), reading_(reading) {}

  absl::Status Read(const Field& ids, Record& record) {
    ASSIGN_OR_RETURN(ids_, NumbersOf(ids, reading_));
    if (std::ranges::any_of(ids_, [](int32_t id) { return id < 0; }))
      return Failure(Quoted(ids.key), " has a negative id");
    trained_.assign(ids_.size(), true);
    const Field* attention = Optional(Use::kAttentionMask);
    attended_.assign(ids_.size(), 1);
    if (attention) {
      ASSIGN_OR_RETURN(attended_, OnePerToken(*attention));
    }
    RETURN_IF_ERROR(ApplyLabels());
    RETURN_IF_ERROR(ApplyMasks());
    // Some trainers number a packed row's sequences in the attention mask.
    for (size_t i = 1; i < ids_.size(); ++i) {
      if (attended_[i] != attended_[i - 1]) NoteBorder(i, attention->key);
    }
    RETURN_IF_ERROR(FindBorders());
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (attended_[i] == 0) continue;
      record.input_ids.push_back(ids_[i]);
      record.trained.push_back(trained_[i]);
    }
    return absl::OkStatus();
  }

 private:
  // An empty cell of a table counts as absent.
  const Field* Optional(Use use) {
    const Field* field = row_.Take(use);
    return field && !IsBlankString(field->value) ? field : nullptr;
  }

  absl::StatusOr<Numbers> OnePerToken(const Field& field) const {
    ASSIGN_OR_RETURN(Numbers numbers, NumbersOf(field, reading_));
    if (numbers.size() == ids_.size()) return numbers;
    return Failure(Quoted(field.key),
                   " has another length than the ids; it needs one number for "
                   "each token");
  }

  absl::Status ApplyLabels() {
    const Field* field = Optional(Use::kLabels);
    if (!field) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Numbers labels, OnePerToken(*field));
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (labels[i] >= 0 && labels[i] != ids_[i] && attended_[i] != 0) {
        return Failure("a label under ", Quoted(field->key),
                       " differs from its token; labels must be unshifted, so "
                       "that each repeats its id or is -100");
      }
      trained_[i] = labels[i] >= 0;
    }
    return absl::OkStatus();
  }

  absl::Status ApplyMasks() {
    for (Field* field : row_.All(Use::kLossMask)) {
      field->read = true;
      ASSIGN_OR_RETURN(const Numbers mask, OnePerToken(*field));
      for (size_t i = 0; i < ids_.size(); ++i) {
        if (mask[i] != 0 && mask[i] != 1)
          return Failure(Quoted(field->key), " holds other than 0 and 1");
        if (mask[i] == 0) trained_[i] = false;
      }
    }
    return absl::OkStatus();
  }

  absl::Status FindBorders() {
    if (const Field* field = Optional(Use::kPositionIds)) {
      ASSIGN_OR_RETURN(const Numbers positions, OnePerToken(*field));
      for (size_t i = 1; i < ids_.size(); ++i) {
        if (positions[i] - int64_t{1} != positions[i - 1])
          NoteBorder(i, field->key);
      }
    }
    if (const Field* field = Optional(Use::kSeqLengths)) {
      ASSIGN_OR_RETURN(const Numbers lengths, NumbersOf(*field, reading_));
      int64_t end = 0;
      for (const int32_t length : lengths) {
        end += length;
        if (end > 0 && end < std::ssize(ids_)) NoteBorder(end, field->key);
      }
    }
    return absl::OkStatus();
  }

  // Nothing in one sequence predicts the first token of the next.
  void NoteBorder(size_t at, std::string_view key) {
    if (attended_[at] == 0 || attended_[at - 1] == 0) return;
    trained_[at] = false;
    reading_.Remark(absl::StrCat(
        "has rows with several sequences, as ", Quoted(key),
        " shows, and these will attend to each other; give each sequence a row "
        "of its own, and let traind pack them"));
  }

  Fields& row_;
  Reading& reading_;
  Numbers ids_, attended_;
  std::vector<bool> trained_;
};

}  // namespace

absl::Status ReadTokenRow(Fields& row, const v1::Columns& columns,
                          Reading& reading, Record& record) {
  const Field* ids = row.Take(Use::kInputIds);
  if (!ids) return Lacks(columns.input_ids(), row);
  // Such a row would be trained whole, with its prompt.
  if (!columns.labels().empty() && !row.Has(Use::kLabels))
    return Lacks(columns.labels(), row);
  for (const auto& [use, index] : row.matches()) {
    const Field& field = row.fields()[index];
    if ((use == Use::kLabels || use == Use::kLossMask) &&
        (field.value.is_null() || IsBlankString(field.value))) {
      return Lacks(field.key, row);
    }
  }
  return TokenRow(row, reading).Read(*ids, record);
}

}  // namespace traind
