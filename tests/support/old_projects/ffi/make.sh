#!/usr/bin/env bash
set -e
CUDA_PATH=/usr/local/cuda-8.0
cd src
$CUDA_PATH/bin/nvcc -c -o rows_kernel.cu.o rows_kernel.cu -x cu -Xcompiler -fPIC -arch=sm_52
cd ..
WITH_CUDA=1 python build.py
