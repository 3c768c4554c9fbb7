#include <TH/TH.h>
#include <math.h>

/* THFloatTensor_nonsense in a comment is no call. */
int scale_forward(float factor, THFloatTensor *input, THFloatTensor *output)
{
    THArgCheck(THFloatTensor_nDimension(input) == 2, 2, "expected 2 dimensions, got %d", input->nDimension);
    input = THFloatTensor_newContiguous(input);
    THFloatTensor_resize2d(output, input->size[0], THFloatTensor_size(input, 1));
    float *from = THFloatTensor_data(input), *new = THFloatTensor_data(output);
    for (long i = 0; i < THFloatTensor_nElement(input); i++) new[i] = factor * from[i] * from[i];
    THFloatTensor_free(input);
    return 1;
}

int scale_backward(float factor, THFloatTensor *grad_output, THFloatTensor *grad_input)
{
    THFloatTensor_cmul(grad_input, grad_input, grad_output);
    THFloatTensor_mul(grad_input, grad_input, 2 * factor);
    return 1;
}

long keep_above(THFloatTensor *scores, double threshold, THLongTensor *kept)
{
    long count = 0, *places = malloc(sizeof(long) * (scores->size[0] + 1));
    for (long i = 0; i < scores->size[0]; i++)
        if (THFloatTensor_get1d(scores, i) > threshold) places[count++] = i;
    THLongTensor_resize1d(kept, count);
    for (long i = 0; i < count; i++) THLongTensor_set1d(kept, i, places[i]);
    free(places);
    return count;
}

void add_row_sums(THDoubleTensor *matrix, THDoubleTensor *sums)
{
    THDoubleTensor *row = THDoubleTensor_new();
    for (long i = 0; i < matrix->size[0]; i++) {
        THDoubleTensor_select(row, matrix, 0, i);
        THTensor_fastSet1d(sums, i, THTensor_fastGet1d(sums, i) + THDoubleTensor_sumall(row));
    }
    THDoubleTensor_free(row);
}

THFloatTensor *product(THFloatTensor *left, THFloatTensor *right)
{
    THFloatTensor *out = THFloatTensor_newWithSize2d(left->size[0], right->size[1]);
    THFloatTensor_zero(out);
    THFloatTensor_addmm(out, 0, out, 1, left, right);
    return out;
}

void product_by_blas(THFloatTensor *left, THFloatTensor *right, THFloatTensor *out)
{
    long m = left->size[0], k = left->size[1], n = right->size[1];
    THFloatTensor_resize2d(out, m, n);
    THFloatBlas_gemm('n', 'n', n, m, k, 1, THFloatTensor_data(right), n, THFloatTensor_data(left), k, 0,
                     THFloatTensor_data(out), n);
}

void ranks(THFloatTensor *matrix, THFloatTensor *sorted, THLongTensor *order, THFloatTensor *best, THLongTensor *where)
{
    THFloatTensor_sort(sorted, order, matrix, 1, 1);
    THFloatTensor_max(best, where, matrix, 1, 0);
}

int count_set(THByteTensor *mask, THIntTensor *optional)
{
    return THByteTensor_sumall(mask) + (optional ? THIntTensor_sumall(optional) : 0);
}

float truncated_abs(float value) { return abs(value); }
