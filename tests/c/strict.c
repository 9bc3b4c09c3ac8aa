// The header in strict C99, with nothing included before it. abi_test.cc calls this.

#include "tensorbroker/c.h"

// Binds `name` to a new scalar that is `value`.
tb_status BindScalarInC(const tb_client* client, const char* name, int32_t value) {
  tb_bind_options* options = NULL;
  tb_tensor* tensor = NULL;
  tb_mapping* mapping = NULL;
  tb_status status = tb_bind_options_create(&options);
  if (status == TB_OK)
    status = tb_client_create_tensor(client, TB_DTYPE_INT32, NULL, 0, NULL, &tensor);
  if (status == TB_OK) status = tb_tensor_map(tensor, TB_MAP_WRITE, &mapping);
  if (status == TB_OK) *(int32_t*)tb_mapping_data(mapping) = value;
  if (status == TB_OK) status = tb_tensor_bind(tensor, name, options, NULL);
  tb_mapping_free(mapping);
  tb_tensor_free(tensor);
  tb_bind_options_free(options);
  return status;
}
