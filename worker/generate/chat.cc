#include "worker/generate/chat.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <optional>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "worker/generate/answer_printer.h"
#include "worker/generate/batch_generator.h"
#include "worker/generate/local_model.h"
#include "worker/generate/sampling_options.h"
#include "worker/job/named_model.h"
#include "worker/job/prompter.h"

namespace traind {
namespace {

constexpr char kHelp[] =
    "/reset starts again, and /exit or Ctrl-D ends. Ctrl-C stops an answer. A "
    "\\ at a line's end continues the line.";

std::atomic<bool> interrupted = false;

// Returns the user's next turn. A backslash at a line's end continues it.
std::optional<std::string> ReadTurn(bool terminal, std::istream& in) {
  std::optional<std::string> turn;
  while (true) {
    if (terminal) std::cerr << (turn ? ". " : "> ") << std::flush;
    std::string line;
    if (!std::getline(in, line)) return turn;
    std::string_view text = absl::StripSuffix(line, "\r");
    const bool goes_on = absl::ConsumeSuffix(&text, "\\");
    turn = absl::StrCat(turn.value_or(""), text, goes_on ? "\n" : "");
    if (!goes_on) return turn;
  }
}

// Holds a conversation, and has the model add its turns.
class Conversation {
 public:
  struct Options {
    const ChatArguments& arguments;
    const Notify& notify;
    const Decoder& model;
    const Tokenizer& tokenizer;
    Prompter& prompter;
    AnswerPrinter& printer;
    SamplerOptions sampling;
    bool interruptible;
  };

  explicit Conversation(const Options& options) : options_(options) {}

  void Reset() { turns_.clear(); }

  // If it fails, the conversation is as it was.
  absl::Status Ask(std::string question) {
    std::vector<Turn> turns = turns_;
    turns.push_back({Turn::Role::kUser, std::move(question)});
    ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, Fit(turns));
    ASSIGN_OR_RETURN(const std::string answer, Answer(prompt));
    // A tokenizer may put a space before the first word, as a template does.
    turns.push_back(
        {Turn::Role::kAssistant, AsUtf8(absl::StripPrefix(answer, " "))});
    turns_ = std::move(turns);
    return absl::OkStatus();
  }

 private:
  int64_t context() const {
    return options_.model.architecture().max_position_embeddings;
  }

  // Drops the oldest exchanges until the rest leaves room for an answer, and
  // returns its ids.
  absl::StatusOr<std::vector<int32_t>> Fit(std::vector<Turn>& turns) const {
    const int64_t room =
        std::min<int64_t>(options_.arguments.max_tokens, context() / 4);
    for (bool dropped = false;; dropped = true) {
      absl::StatusOr<std::vector<int32_t>> ids =
          options_.prompter.Encode(Record{.turns = turns});
      const bool too_long = ids.ok() ? std::ssize(*ids) + room > context()
                                     : IsPromptTooLong(ids.status());
      if (too_long && turns.size() > 1) {
        turns.erase(turns.begin(), turns.begin() + 2);
        continue;
      }
      if (dropped && ids.ok()) {
        options_.notify(
            absl::StrCat("Notice: the model takes ", context(),
                         " tokens, so it no longer sees the oldest turns"));
      }
      return ids;
    }
  }

  absl::StatusOr<std::string> Answer(const std::vector<int32_t>& prompt) {
    const int64_t max_tokens = std::min<int64_t>(
        options_.arguments.max_tokens, context() - std::ssize(prompt));
    std::string text;
    const auto ends = [&](std::span<const int32_t> answer) {
      if (options_.prompter.stop_tokens().contains(answer.back())) return true;
      options_.printer.AddToken(answer.back());
      return interrupted.load();
    };
    const auto done = [&](std::span<const int32_t> answer, bool ended) {
      const bool stopped =
          options_.prompter.stop_tokens().contains(answer.back());
      options_.printer.Finish(answers_, prompt, answer, stopped);
      text = TextOfAnswer(answer.first(answer.size() - stopped),
                          options_.tokenizer);
      if (!ended)
        options_.notify(absl::StrCat("Notice: the answer was cut after ",
                                     max_tokens, " tokens; see --max-tokens"));
    };
    SamplerOptions sampling = options_.sampling;
    sampling.seed =
        options_.arguments.sampling.seed.value_or(std::random_device()()) +
        answers_;
    BatchGenerator generator(options_.model, /*slots=*/1,
                             std::ssize(prompt) + max_tokens);
    generator.Add({prompt, max_tokens, sampling, ends, done});

    interrupted = false;
    if (options_.interruptible)
      std::signal(SIGINT, [](int) { interrupted = true; });
    const absl::Cleanup restore = [this] {
      if (options_.interruptible) std::signal(SIGINT, SIG_DFL);
    };
    while (!generator.idle()) RETURN_IF_ERROR(generator.Step());
    ++answers_;
    return text;
  }

  const Options options_;
  // The user and the model take turns in it.
  std::vector<Turn> turns_;
  size_t answers_ = 0;
};

}  // namespace

absl::Status Chat(const ChatArguments& arguments, const Notify& notify,
                  bool json, bool terminal, std::istream& in,
                  std::ostream& out) {
  ASSIGN_OR_RETURN(ModelSource source, OpenNamedModel(arguments.model, notify));
  ASSIGN_OR_RETURN(const SamplerOptions sampling,
                   ChooseSampling(arguments.sampling, source.export_files));
  ASSIGN_OR_RETURN(Prompter prompter,
                   Prompter::Create(arguments.prompting, source, notify));
  if (!prompter.chats()) {
    return BadSpec(arguments.model.name,
                   " has no chat template; name one with --template, or let it "
                   "go on with a text in `trainctl generate`");
  }
  ASSIGN_OR_RETURN(const LocalDevice device,
                   LocalDevice::Open(arguments.device));
  ASSIGN_OR_RETURN(const std::unique_ptr<Decoder> model,
                   device.Load(source, notify));
  PrepareToGenerate(*model, /*wanted=*/1, arguments.max_tokens,
                    device.memory_bytes());
  const Tokenizer& tokenizer = source.tokenizer.tokenizer;
  AnswerPrinter printer(
      json ? AnswerPrinter::Form::kJson : AnswerPrinter::Form::kStream,
      tokenizer, out);
  Conversation conversation({arguments, notify, *model, tokenizer, prompter,
                             printer, sampling, terminal});
  if (terminal) notify(kHelp);
  while (out) {
    const std::optional<std::string> turn = ReadTurn(terminal, in);
    const std::string_view word =
        turn ? absl::StripAsciiWhitespace(*turn) : "/exit";
    if (word == "/exit" || word == "/quit") break;
    if (word == "/reset") {
      conversation.Reset();
    } else if (word == "/help") {
      notify(kHelp);
    } else if (!word.empty()) {
      absl::Status status = conversation.Ask(*turn);
      // A person can try another turn, but a script must learn of the failure.
      if (!status.ok() && !(terminal && absl::IsInvalidArgument(status)))
        return status;
      if (!status.ok()) notify(absl::StrCat("Error: ", status.message()));
    }
  }
  return absl::OkStatus();
}

}  // namespace traind
