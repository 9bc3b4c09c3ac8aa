// What the tests of the C API share.

#ifndef TENSORBROKER_TESTS_C_C_TEST_H_
#define TENSORBROKER_TESTS_C_C_TEST_H_

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "shm/os/unique_fd.h"
#include "tensorbroker/c.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {

inline constexpr int64_t kPatienceNs = 30 * TB_SECOND;

using Dims = std::vector<int64_t>;

// Frees a handle of the C API when it goes.
template <typename T, void (*kFree)(T*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() { reset(); }

  operator T*() const { return handle_; }  // NOLINT(google-explicit-constructor)
  T* get() const { return handle_; }
  void reset() { kFree(std::exchange(handle_, nullptr)); }

  // For a function that makes a handle, and for one that takes it over.
  T** out() {
    reset();
    return &handle_;
  }
  T** in_out() { return &handle_; }

 private:
  T* handle_ = nullptr;
};

using CString = Owned<char, tb_string_free>;
using CClient = Owned<tb_client, tb_client_free>;
using CLayout = Owned<tb_layout, tb_layout_free>;
using CTensor = Owned<tb_tensor, tb_tensor_free>;
using CSet = Owned<tb_tensorset, tb_tensorset_free>;
using CMapping = Owned<tb_mapping, tb_mapping_free>;
using CExport = Owned<tb_export, tb_export_free>;
using CList = Owned<tb_list, tb_list_free>;
using CPublisher = Owned<tb_publisher, tb_publisher_free>;
using CLoan = Owned<tb_loan, tb_loan_free>;
using CSubscriber = Owned<tb_subscriber, tb_subscriber_free>;
using CFrame = Owned<tb_frame, tb_frame_free>;
using CMetadata = Owned<tb_metadata, tb_metadata_free>;
using CConnectOptions = Owned<tb_connect_options, tb_connect_options_free>;
using CImageOptions = Owned<tb_image_options, tb_image_options_free>;
using CAllocateOptions = Owned<tb_allocate_options, tb_allocate_options_free>;
using CBindOptions = Owned<tb_bind_options, tb_bind_options_free>;
using COpenOptions = Owned<tb_open_options, tb_open_options_free>;
using CStreamOptions = Owned<tb_stream_options, tb_stream_options_free>;
using CPublishOptions = Owned<tb_publish_options, tb_publish_options_free>;
using CSubscribeOptions = Owned<tb_subscribe_options, tb_subscribe_options_free>;

inline absl::Status FromC(tb_status status) {
  return {static_cast<absl::StatusCode>(status), status == TB_OK ? "" : tb_last_error()};
}

// An error ends the test as a failure, with the error's text.
inline void Ok(tb_status status) { Must(FromC(status)); }

#define EXPECT_C_ERROR(call, code, text) EXPECT_ERROR(::tensorbroker::test::FromC(call), code, text)

inline Dims ShapeOf(const tb_tensor* tensor) {
  return {tb_tensor_shape(tensor), tb_tensor_shape(tensor) + tb_tensor_rank(tensor)};
}

inline Dims StridesOf(const tb_tensor* tensor) {
  return {tb_tensor_strides(tensor), tb_tensor_strides(tensor) + tb_tensor_rank(tensor)};
}

inline CTensor TensorAt(const tb_tensorset* set, size_t index = 0) {
  CTensor tensor;
  Ok(tb_tensorset_tensor(set, index, tensor.out()));
  return tensor;
}

// One tensor of `size` bytes.
inline CLayout BytesLayout(int64_t size) {
  CLayout layout;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor(layout, nullptr, TB_DTYPE_UINT8, &size, 1));
  return layout;
}

inline void WriteText(const tb_tensor* tensor, const std::string& text) {
  CMapping mapping;
  Ok(tb_tensor_map(tensor, TB_MAP_WRITE, mapping.out()));
  text.copy(static_cast<char*>(tb_mapping_data(mapping)), tb_mapping_size(mapping));
}

inline std::string ReadText(const tb_tensor* tensor) {
  CMapping mapping;
  Ok(tb_tensor_map(tensor, TB_MAP_READ, mapping.out()));
  return {static_cast<const char*>(tb_mapping_data(mapping)), tb_mapping_size(mapping)};
}

inline UniqueFd MemfdWith(const std::string& text) {
  UniqueFd fd(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (write(fd.get(), text.data(), text.size()) != std::ssize(text) ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    throw std::runtime_error("cannot make a memfd");
  }
  return fd;
}

// The daemon must be empty after each test, so each also shows that freeing lets go.
class CTest : public DaemonTest {
 protected:
  CTest() {
    CConnectOptions options;
    Ok(tb_connect_options_create(options.out()));
    Ok(tb_connect_options_set_timeout(options, kPatienceNs));
    Ok(tb_client_connect(options, client_.out()));
  }

  CTensor NewTensor(tb_dtype dtype, const Dims& shape) const {
    CTensor tensor;
    Ok(tb_client_create_tensor(client_, dtype, shape.data(), shape.size(), nullptr, tensor.out()));
    return tensor;
  }

  CTensor NewText(const std::string& text) const {
    CTensor tensor = NewTensor(TB_DTYPE_UINT8, {std::ssize(text)});
    WriteText(tensor, text);
    return tensor;
  }

  CSet NewSet(const tb_layout* layout) const {
    CSet set;
    Ok(tb_client_create_tensorset(client_, layout, nullptr, set.out()));
    return set;
  }

  // Its frames have four bytes.
  CPublisher NewStream(const char* name, const tb_stream_options* options = nullptr) const {
    CPublisher publisher;
    Ok(tb_client_create_stream(client_, name, BytesLayout(4), options, publisher.out()));
    return publisher;
  }

  CSubscriber Subscribe(const char* name, const tb_subscribe_options* options = nullptr) const {
    CSubscriber subscriber;
    Ok(tb_client_subscribe(client_, name, options, subscriber.out()));
    return subscriber;
  }

  static CLoan Acquire(tb_publisher* publisher) {
    CLoan loan;
    Ok(tb_publisher_acquire(publisher, kPatienceNs, loan.out()));
    return loan;
  }

  static uint64_t Publish(tb_publisher* publisher, const std::string& text,
                          const tb_publish_options* options = nullptr) {
    CLoan loan = Acquire(publisher);
    WriteText(TensorAt(tb_loan_tensorset(loan)), text);
    uint64_t sequence = 0;
    Ok(tb_publisher_publish(publisher, loan.in_out(), options, &sequence));
    return sequence;
  }

  static CFrame Receive(tb_subscriber* subscriber) {
    CFrame frame;
    Ok(tb_subscriber_receive(subscriber, kPatienceNs, frame.out()));
    return frame;
  }

  static std::string TextOf(const tb_frame* frame) {
    return ReadText(TensorAt(tb_frame_tensorset(frame)));
  }

  CClient client_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_C_C_TEST_H_
