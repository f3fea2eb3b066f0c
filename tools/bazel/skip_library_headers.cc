// A plugin that keeps clang-tidy from walking the libraries' headers. It never
// reports what it finds there, yet that walk takes most of its time.

#include <memory>
#include <string>
#include <vector>

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/AST/Decl.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

namespace traind {
namespace {

bool IsOfLibrary(const clang::Decl& decl) {
  return decl.getLocation().isInvalid() ||
         decl.getASTContext().getSourceManager().isInSystemHeader(
             decl.getLocation());
}

class ScopeSetter : public clang::ASTConsumer {
 public:
  bool shouldSkipFunctionBody(clang::Decl* decl) override {
    return IsOfLibrary(*decl);
  }

  void HandleTranslationUnit(clang::ASTContext& context) override {
    std::vector<clang::Decl*> own;
    // This leaves the precompiled headers on disk.
    for (clang::Decl* decl : context.getTranslationUnitDecl()->noload_decls()) {
      if (!IsOfLibrary(*decl)) own.push_back(decl);
    }
    context.setTraversalScope(own);
  }
};

class SkipLibraryHeaders : public clang::PluginASTAction {
 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(
      clang::CompilerInstance& compiler, llvm::StringRef) override {
    compiler.getFrontendOpts().SkipFunctionBodies = true;
    return std::make_unique<ScopeSetter>();
  }
  bool ParseArgs(const clang::CompilerInstance&,
                 const std::vector<std::string>&) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const clang::FrontendPluginRegistry::Add<SkipLibraryHeaders> kRegistration(
    "skip-library-headers", "Checks only the project's own code");

}  // namespace
}  // namespace traind
