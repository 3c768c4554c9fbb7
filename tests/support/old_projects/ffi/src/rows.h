#define ROWS_VERSION 3
int scale_forward(float factor, THFloatTensor *input, THFloatTensor *output);
int scale_backward(float factor, THFloatTensor *grad_output, THFloatTensor *grad_input);
long keep_above(THFloatTensor *scores, double threshold, THLongTensor *kept);
void add_row_sums(THDoubleTensor *matrix, THDoubleTensor *sums);
THFloatTensor *product(THFloatTensor *left, THFloatTensor *right);
void product_by_blas(THFloatTensor *left, THFloatTensor *right, THFloatTensor *out);
void ranks(THFloatTensor *matrix, THFloatTensor *sorted, THLongTensor *order, THFloatTensor *best, THLongTensor *where);
int count_set(THByteTensor *mask, THIntTensor *optional);
float truncated_abs(float value);
