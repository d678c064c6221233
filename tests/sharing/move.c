/* Strict C99 on include/tensorside.h. Arguments: COUNT SECONDS FROM TO, two int64 scalars' paths.
 * COUNT times, it holds both and moves 1 from one to the other. It prints the last status. */

#include "../../include/tensorside.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  tensorside_buffer from, to;
  const tensorside_request both[] = {{&from, TENSORSIDE_WRITE}, {&to, TENSORSIDE_WRITE}};
  tensorside_status status;
  size_t failed = 0;
  if (argc != 5) return 2;

  status = tensorside_open(&from, argv[3], sizeof(int64_t));
  if (status == TENSORSIDE_OK) status = tensorside_open(&to, argv[4], sizeof(int64_t));
  for (int left = atoi(argv[1]); left > 0 && status == TENSORSIDE_OK; --left) {
    status = tensorside_lock_all(both, 2, atof(argv[2]), &failed);
    if (status != TENSORSIDE_OK) break;
    --*(int64_t *)(void *)from.bytes;
    ++*(int64_t *)(void *)to.bytes;
    tensorside_commit(&from);
    tensorside_commit(&to);
  }
  printf("%s %zu\n", tensorside_code(status), failed);
  return 0;
}
