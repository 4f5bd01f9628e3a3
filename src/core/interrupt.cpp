#include "core/interrupt.h"

#include <utility>

namespace qfuse {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

thread_local InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)),
      next_poll_(std::chrono::steady_clock::now() + kPollInterval),
      outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

void poll_interrupt() {
  InterruptScope* scope = innermost_scope;
  if (scope == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < scope->next_poll_) return;
  scope->next_poll_ = now + kPollInterval;
  scope->poll_();
}

bool TeamInterrupt::poll() noexcept {
  attempt(poll_interrupt);
  return has_stopped();
}

void TeamInterrupt::attempt(const std::function<void()>& work) noexcept {
  try {
    if (!has_stopped()) work();
  } catch (...) {
    cause_ = std::current_exception();
    has_stopped_ = true;
  }
}

void TeamInterrupt::rethrow() const {
  if (cause_) std::rethrow_exception(cause_);
}

}  // namespace qfuse
