/* Stands for the tests that need the toolkit, in a build without it. */
#include "support/test.h"

GO_TEST(cuda_kernels_compile_and_run)
{
    go_test_skip("they need a C++17 compiler, and CUDA 12 or later with cuBLASLt and cuDNN 9");
}
