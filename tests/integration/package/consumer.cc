#include <tensorbroker/client.h>

#include <iostream>

namespace tb = tensorbroker;

int main() {
  absl::StatusOr<tb::Client> client = tb::Client::Connect();
  absl::StatusOr<tb::Tensor> tensor = client.ok() ? client->Open("greeting") : client.status();
  if (!tensor.ok()) {
    std::cerr << tensor.status() << '\n';
    return 1;
  }
  const tb::TensorMapping mapping = *tensor->Map(tb::MapMode::kRead);
  std::cout.write(reinterpret_cast<const char*>(mapping.bytes().data()),
                  static_cast<std::streamsize>(mapping.size()));
}
