// plan::Custom. The user's source stands before this file, in the namespace `user`.
#include "device/common/launch.cuh"

/// Becomes whichever pointer the user's function takes.
template <class Void>
struct Address {
  Void* value;

  template <class T>
  INLINE operator T*() const {
    return static_cast<T*>(value);
  }
};

template <class... Addresses>
INLINE void call_user(const Arguments& arguments, Addresses... before) {
  constexpr int kNext = sizeof...(Addresses) - 1;
  if constexpr (kNext < kOperandCount)
    call_user(arguments, before..., Address<const void>{arguments.operand(kNext)});
  else if constexpr (kNext < kOperandCount + kOutputCount)
    call_user(arguments, before..., Address<void>{arguments.output(kNext - kOperandCount)});
  else
    user::run(before...);
}

extern "C" __global__ __launch_bounds__(kThreads) void custom(
    const __grid_constant__ Arguments arguments) {
  await_previous_kernel();
  call_user(arguments, Address<const void>{arguments.input});
}
