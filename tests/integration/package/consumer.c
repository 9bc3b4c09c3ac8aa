#include <stdio.h>
#include <tensorbroker/c.h>

int main(void) {
  tb_client* client = NULL;
  tb_tensor* tensor = NULL;
  tb_mapping* mapping = NULL;
  if (tb_client_connect(NULL, &client) != TB_OK ||
      tb_client_open_tensor(client, "greeting", NULL, &tensor) != TB_OK ||
      tb_tensor_map(tensor, TB_MAP_READ, &mapping) != TB_OK) {
    fprintf(stderr, "%s\n", tb_last_error());
    return 1;
  }
  fwrite(tb_mapping_data(mapping), 1, tb_mapping_size(mapping), stdout);
  return 0;
}
