#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "status.h"

namespace peer {

/// A shared object of cuDNN's back-end API. It keeps alive the objects that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind) : state_(std::make_shared<State>()) {
    check(cudnnBackendCreateDescriptor(kind, &state_->handle));
  }

  cudnnBackendDescriptor_t handle() const { return state_->handle; }

  template <class T>
  Descriptor& set(Name name, Type type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(handle(), name, type, std::ssize(values), values.data()));
    return *this;
  }

  template <class T>
  Descriptor& set(Name name, Type type, T value) {
    check(cudnnBackendSetAttribute(handle(), name, type, 1, &value));
    return *this;
  }

  Descriptor& link(Name name, const std::vector<Descriptor>& others) {
    state_->referents.insert(state_->referents.end(), others.begin(), others.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles(others));
  }

  Descriptor& link(Name name, const Descriptor& other) {
    return link(name, std::vector<Descriptor>(1, other));
  }

  Descriptor finalize() {
    check(cudnnBackendFinalize(handle()));
    return *this;
  }

  int64_t integer(Name name) const {
    int64_t value = 0;
    check(cudnnBackendGetAttribute(handle(), name, CUDNN_TYPE_INT64, 1, nullptr, &value));
    return value;
  }

  /// Up to `limit` descriptors of the given kind, which cuDNN fills from an attribute.
  std::vector<Descriptor> results(Name name, cudnnBackendDescriptorType_t kind, int limit) const {
    std::vector<Descriptor> filled;
    for (int i = 0; i < limit; ++i) filled.emplace_back(kind).state_->referents.push_back(*this);
    int64_t count = 0;
    check(cudnnBackendGetAttribute(handle(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, limit, &count,
                                   handles(filled).data()));
    if (count < limit) filled.erase(filled.begin() + count, filled.end());
    return filled;
  }

 private:
  struct State {
    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> referents;
    ~State() {
      if (handle) cudnnBackendDestroyDescriptor(handle);
    }
  };

  static std::vector<cudnnBackendDescriptor_t> handles(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> all;
    for (const Descriptor& descriptor : descriptors) all.push_back(descriptor.handle());
    return all;
  }

  std::shared_ptr<State> state_;
};

}  // namespace peer
