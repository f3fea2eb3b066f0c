#ifndef WORKER_DATA_TEMPLATES_TURN_LAYOUT_H_
#define WORKER_DATA_TEMPLATES_TURN_LAYOUT_H_

#include <string>
#include <string_view>
#include <vector>

#include "worker/data/templates/chat_renderer.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

// Is a range of a rendered conversation's bytes.
struct Span {
  size_t begin, end;
};

// Finds the assistant's answers in what a template has rendered.
//
// The interpreter says where each turn's own text went. An answer is that text,
// extended back to where the generation prompt would end, and on to the stop
// marker. Those are searched for only in the template's text between the turns,
// so nothing that a user wrote can pass for them.
class TurnLayout {
 public:
  // Learns the headers and the stop markers from small conversations.
  static absl::StatusOr<TurnLayout> Learn(const ChatRenderer& renderer,
                                          const Tokenizer& tokenizer);

  // Returns the spans to train, in order. If the template has {% generation %},
  // they are its spans, without those of the turns that are not trained.
  std::vector<Span> TrainedSpans(const jinja::Rendering& rendering,
                                 const Record& chat) const;

  // Returns the markers at which a model's turn is over. The first ends a plain
  // answer. The list is empty if the template has none.
  const std::vector<std::string>& final_stops() const { return final_stops_; }
  // Returns false if the template writes no stop marker after the last answer.
  bool stops_last_answer() const { return stops_last_answer_; }

 private:
  // Describes the text between an answer and the turn before it.
  struct Header {
    // Is that text, or an end of it that starts at a marker.
    std::string ending;
    // Is what the generation prompt has beyond the header, such as <think>.
    std::string prefill;
  };
  // Lists what to search for, with the surest sign first.
  using Headers = std::vector<Header>;

  struct Answer {
    Span span;
    bool trained;
  };

  static absl::StatusOr<Headers> LearnHeaders(const ChatRenderer& renderer,
                                              const Tokenizer& tokenizer,
                                              std::string_view turns);
  absl::Status LearnAnswerStops(const ChatRenderer& renderer,
                                const Tokenizer& tokenizer);
  absl::Status LearnCallStop(const ChatRenderer& renderer,
                             const Tokenizer& tokenizer);
  void AddStop(std::string_view marker, bool is_final);

  std::vector<Answer> FindAnswers(const jinja::Rendering& rendering,
                                  const Record& chat) const;
  // These return an offset in the template's text before or after an answer's
  // own.
  size_t FindStart(std::string_view before, bool after_tool) const;
  size_t FindEnd(std::string_view after, bool is_last) const;

  bool marks_generation_ = false;
  bool drops_later_calls_ = false;
  Headers after_user_, after_tool_;
  std::vector<std::string> stops_, final_stops_;
  bool stops_last_answer_ = true;
};

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_TURN_LAYOUT_H_
