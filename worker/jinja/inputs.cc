#include "worker/jinja/inputs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "worker/jinja/syntax.h"

namespace traind::jinja {
namespace {

using Kind = Node::Kind;

bool IsAmong(std::string_view name,
             std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool TakesContainer(std::string_view filter) {
  return IsAmong(filter, {"dictsort", "first", "items", "join", "last", "list",
                          "map", "max", "min", "reject", "rejectattr", "select",
                          "selectattr", "sort", "sum", "tojson", "unique"});
}

std::optional<std::string_view> LiteralText(const Node& node) {
  if (node.kind != Kind::kLiteral || !node.literal.is_string())
    return std::nullopt;
  return node.literal.text();
}

// A chain of filters or operators makes a tree as deep as it is long, so the
// walk keeps its own stack.
class InputFinder {
 public:
  explicit InputFinder(std::string_view mapping) : mapping_(mapping) {}

  Inputs Run(const Node& root) {
    todo_.push_back({Action::kRead, &root});
    while (!todo_.empty()) {
      const Step step = todo_.back();
      todo_.pop_back();
      const size_t first = todo_.size();
      Take(step);
      std::reverse(todo_.begin() + first, todo_.end());
    }
    return std::move(inputs_);
  }

 private:
  enum class Action { kRead, kOpen, kDefine, kEnterScope, kLeaveScope };

  struct Step {
    Action action;
    const Node* node = nullptr;
  };

  // Steps that are queued together are taken in that order.
  void Then(Action action, const Node* node = nullptr) {
    todo_.push_back({action, node});
  }

  void Take(const Step& step) {
    if (step.action == Action::kEnterScope) {
      scopes_.push_back(locals_.size());
    } else if (step.action == Action::kLeaveScope) {
      for (; locals_.size() > scopes_.back(); locals_.pop_back())
        visible_.erase(visible_.find(locals_.back()));
      scopes_.pop_back();
    } else if (step.node == nullptr) {
      return;
    } else if (step.action == Action::kDefine) {
      Define(*step.node);
    } else {
      Read(*step.node, step.action == Action::kOpen);
    }
  }

  void Define(const Node& target) {
    if (target.kind == Kind::kAttribute) return;
    if (target.kind == Kind::kName || target.kind == Kind::kNamed)
      return AddLocal(target.name);
    for (const Node* item : target.children) Then(Action::kDefine, item);
  }

  void AddLocal(std::string_view name) {
    locals_.push_back(name);
    visible_.insert(name);
  }

  void Add(std::string_view name, bool is_container) {
    const auto [place, is_new] =
        places_.try_emplace(name, inputs_.named.size());
    if (is_new) inputs_.named.push_back({std::string(name)});
    inputs_.named[place->second].is_container |= is_container;
  }

  bool IsMapping(const Node& node) const {
    return node.kind == Kind::kName && node.name == mapping_ &&
           !visible_.contains(mapping_);
  }

  void ReadChildren(const Node& node, size_t first) {
    for (size_t i = first; i < node.children.size(); ++i)
      Then(Action::kRead, node.children[i]);
  }

  void ReadCall(const Node& call, bool opened) {
    const Node& callee = call[0];
    if (callee.kind == Kind::kAttribute) {
      const auto key = callee.name == "get" && call.children.size() > 1
                           ? LiteralText(call[1])
                           : std::nullopt;
      if (key && IsMapping(callee[0])) {
        Add(*key, opened);
      } else {
        Then(IsAmong(callee.name, {"get", "items", "keys", "values"})
                 ? Action::kOpen
                 : Action::kRead,
             &callee[0]);
      }
    } else if (callee.kind != Kind::kName) {
      Then(Action::kRead, &callee);
    }
    ReadChildren(call, 1);
  }

  // `opened` says that the node's value is used as a container.
  void Read(const Node& node, bool opened) {
    switch (node.kind) {
      case Kind::kName:
        if (IsMapping(node)) {
          inputs_.whole_mapping = true;
        } else if (!visible_.contains(node.name)) {
          Add(node.name, opened);
        }
        return;
      case Kind::kAttribute:
      case Kind::kItem:
        if (const auto key =
                node.kind == Kind::kItem ? LiteralText(node[1]) : node.name;
            key && IsMapping(node[0]))
          return Add(*key, opened);
        Then(Action::kOpen, &node[0]);
        return ReadChildren(node, 1);
      case Kind::kSlice:
      case Kind::kFilter: {
        const bool passes_on =
            node.kind == Kind::kSlice || IsAmong(node.name, {"default", "d"});
        Then((passes_on ? opened : TakesContainer(node.name)) ? Action::kOpen
                                                              : Action::kRead,
             &node[0]);
        return ReadChildren(node, 1);
      }
      case Kind::kCall:
        return ReadCall(node, opened);
      case Kind::kSet:
        Then(Action::kRead, &node[1]);
        return Then(Action::kDefine, &node[0]);
      case Kind::kFor:
      case Kind::kWith:
        Then(node.kind == Kind::kFor ? Action::kOpen : Action::kRead, &node[1]);
        Then(Action::kEnterScope);
        Then(Action::kDefine, &node[0]);
        ReadChildren(node, 2);
        return Then(Action::kLeaveScope);
      case Kind::kMacro:
        Then(Action::kEnterScope);
        for (size_t i = 1; i < node.children.size(); ++i) {
          Then(Action::kRead, node.children[i]);
          Then(Action::kDefine, node.children[i]);
        }
        Then(Action::kRead, &node[0]);
        return Then(Action::kLeaveScope);
      case Kind::kBlock:
        Then(Action::kEnterScope);
        ReadChildren(node, 0);
        return Then(Action::kLeaveScope);
      default:
        return ReadChildren(node, 0);
    }
  }

  const std::string_view mapping_;
  std::vector<Step> todo_;
  // Lists the template's own variables in the order of their definitions. Each
  // scope is the number of those that were defined before it.
  std::vector<std::string_view> locals_;
  std::vector<size_t> scopes_;
  std::multiset<std::string_view> visible_ = {"loop", "varargs", "kwargs"};
  std::map<std::string_view, size_t> places_;
  Inputs inputs_;
};

}  // namespace

Inputs FindInputs(const Tree& tree, std::string_view mapping) {
  return InputFinder(mapping).Run(*tree.root);
}

}  // namespace traind::jinja
