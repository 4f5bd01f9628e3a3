#pragma once

#include <string>

#include "qfuse/error.h"

namespace qfuse::test {

/// The message of the exception that `action` throws, or "no error".
template <class Exception = Error, class Action>
std::string message_of(Action action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace qfuse::test
