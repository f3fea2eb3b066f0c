// Lists the optimizer rules. The dispatch of every kernel, the layouts of the
// state and the conformance cases all come from this list. kernels/rule.h says
// what a rule provides.

#include "kernels/rules/adam-inl.h"
#include "kernels/rules/lion-inl.h"
#include "kernels/rules/rmsprop-inl.h"
#include "kernels/rules/sgd-inl.h"

// A rule's position is its RuleKind, which state files hold. So add a new rule
// at the end, and never remove or move one.
using Rules = std::tuple<Sgd<false>,             // 0
                         Sgd<true>,              // 1
                         Adam<false>,            // 2
                         Adam<true>,             // 3
                         RmsProp<false, false>,  // 4
                         RmsProp<false, true>,   // 5
                         RmsProp<true, false>,   // 6
                         RmsProp<true, true>,    // 7
                         Lion                    // 8
                         >;
