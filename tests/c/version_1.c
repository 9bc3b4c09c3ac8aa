// Stands for a program that was built with the first release, so never change it. It has its own
// declarations and numbers, as a binary has, and sets one option of however many there are by now.

#include <stddef.h>
#include <stdint.h>

struct tb_client;
struct tb_open_options;
struct tb_tensor;
struct tb_mapping;

int32_t tb_open_options_create(struct tb_open_options** out);
int32_t tb_open_options_set_access(struct tb_open_options* options, int32_t access);
void tb_open_options_free(struct tb_open_options* options);
int32_t tb_client_open_tensor(const struct tb_client* client, const char* name,
                              const struct tb_open_options* options, struct tb_tensor** out);
int32_t tb_tensor_dtype(const struct tb_tensor* tensor);
int32_t tb_tensor_map(const struct tb_tensor* tensor, int32_t mode, struct tb_mapping** out);
void tb_tensor_free(struct tb_tensor* tensor);
void* tb_mapping_data(const struct tb_mapping* mapping);
void tb_mapping_free(struct tb_mapping* mapping);

enum { kOk = 0, kAccessReadWrite = 3, kMapReadWrite = 3, kInt32 = 6 };

// Adds one to the int32 scalar that `name` is bound to.
int32_t IncrementAsVersion1(const struct tb_client* client, const char* name) {
  struct tb_open_options* options = NULL;
  struct tb_tensor* tensor = NULL;
  struct tb_mapping* mapping = NULL;
  int32_t status = tb_open_options_create(&options);
  if (status == kOk) status = tb_open_options_set_access(options, kAccessReadWrite);
  if (status == kOk) status = tb_client_open_tensor(client, name, options, &tensor);
  if (status == kOk) status = tb_tensor_map(tensor, kMapReadWrite, &mapping);
  if (status == kOk && tb_tensor_dtype(tensor) == kInt32) ++*(int32_t*)tb_mapping_data(mapping);
  tb_mapping_free(mapping);
  tb_tensor_free(tensor);
  tb_open_options_free(options);
  return status;
}
