dnl Finds the CUDA toolkit's headers. Its libraries are never linked: they are loaded at run time.
AC_DEFUN([GO_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
        [run on NVIDIA GPUs, with the toolkit in DIR (by default, wherever one is found)])])

AC_MSG_CHECKING([for the CUDA toolkit])
AS_CASE([$with_cuda:$cross_compiling],
    [no:* | :yes], [go_cuda_places=],
    [yes:* | :*], [go_cuda_nvcc=$(command -v nvcc)
        go_cuda_places="$CUDA_HOME $CUDA_PATH ${go_cuda_nvcc%/bin/nvcc} /usr/local/cuda /opt/cuda /usr"],
    [go_cuda_places=$with_cuda])
go_cuda=
for go_place in $go_cuda_places; do
    go_version=$(sed -n 's/^#define CUDA_VERSION *//p' "$go_place/include/cuda.h" 2>/dev/null)
    AS_IF([test -f "$go_place/include/nvrtc.h" && test "${go_version:-0}" -ge 12000],
        [go_cuda=$go_place; break])
done
AC_MSG_RESULT([${go_cuda:-no}])
AS_IF([test -z "$go_cuda" && test "${with_cuda:-no}" != no],
    [AC_MSG_ERROR([no cuda.h and nvrtc.h of CUDA 12 or later in: $go_cuda_places])])

AS_IF([test -n "$go_cuda"], [
    AS_IF([test "$go_cuda" != /usr], [CUDA_CPPFLAGS="-isystem $go_cuda/include"])
    CUDA_MAJOR=$((go_version / 1000))
    CUDA_LIBDIR=$go_cuda/lib64
    test -f "$CUDA_LIBDIR/libnvrtc.so.$CUDA_MAJOR" || CUDA_LIBDIR=$go_cuda/lib
    AS_IF([test "$go_cuda" = /usr && test -d "/usr/lib/$($CC -print-multiarch)"],
        [CUDA_LIBDIR=/usr/lib/$($CC -print-multiarch)])
    AC_DEFINE([HAVE_CUDA], [1], [Whether plans can run on NVIDIA GPUs.])
    AC_DEFINE_UNQUOTED([GO_CUDA_LIBDIR], ["$CUDA_LIBDIR"],
        [Where to look for the toolkit's libraries when the dynamic linker does not find them.])
    go_saved=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    AC_CHECK_HEADERS([cublasLt.h], [], [], [/**/])
    AC_CHECK_HEADERS([cudnn.h], [], [], [[
        #include <cudnn_version.h>
        #if CUDNN_MAJOR < 9
        #error too old
        #endif]])
    CPPFLAGS=$go_saved
    CUDNN_LIBRARY=$CUDA_LIBDIR/libcudnn.so.9
    test -f "$CUDNN_LIBRARY" || CUDNN_LIBRARY=$($CC -print-file-name=libcudnn.so.9)

    dnl The tests run generated kernels on the host: as C++, and under ASan where that links.
    AC_CACHE_CHECK([whether $CC compiles C++17], [go_cv_cxx], [
        AS_IF([echo 'template <auto N> int n = N;' | $CC -x c++ -std=c++17 -fsyntax-only - 2>/dev/null],
            [go_cv_cxx=yes], [go_cv_cxx=no])])
    AC_CACHE_CHECK([whether $CC links AddressSanitizer], [go_cv_asan], [
        go_saved=$LDFLAGS
        LDFLAGS="$LDFLAGS -fsanitize=address"
        AC_LINK_IFELSE([AC_LANG_PROGRAM()], [go_cv_asan=yes], [go_cv_asan=no])
        LDFLAGS=$go_saved])
    AS_IF([test "$go_cv_asan" = yes], [ASAN_LDFLAGS=-fsanitize=address])
])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LIBDIR])
AC_SUBST([CUDA_MAJOR])
AC_SUBST([CUDNN_LIBRARY])
AC_SUBST([ASAN_LDFLAGS])
AM_CONDITIONAL([CUDA], [test -n "$go_cuda"])
AM_CONDITIONAL([CUDA_DOUBLES], [test -n "$go_cuda" && test "$go_cv_cxx" = yes &&
    test -f "$CUDNN_LIBRARY" &&
    test "$ac_cv_header_cublasLt_h$ac_cv_header_cudnn_h" = yesyes])
])
