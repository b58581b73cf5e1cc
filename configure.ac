AC_PREREQ([2.69])
AC_INIT([graphopt], [0.1.0])
AC_CONFIG_SRCDIR([lib/graphopt.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([pic-only])
AC_CHECK_TOOL([OBJCOPY], [objcopy])
PKG_PROG_PKG_CONFIG

dnl GO_NEED(PREFIX, MODULE, DEBIAN-PACKAGE)
AC_DEFUN([GO_NEED], [PKG_CHECK_MODULES([$1], [$2], [],
    [AC_MSG_ERROR([$2 is missing; install the package $3])])])

GO_NEED([PROTOBUF_C], [libprotobuf-c], [libprotobuf-c-dev])
GO_NEED([JANSSON], [jansson], [libjansson-dev])
GO_NEED([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
PKG_CHECK_MODULES([CHECK], [check], [],
    [AC_MSG_WARN([check is missing; "make check" needs the package check])])

AC_ARG_WITH([graphviz],
    [AS_HELP_STRING([--without-graphviz], [leave out diagrams, so that programs can link statically])])
AS_IF([test "$with_graphviz" != no], [
    GO_NEED([CGRAPH], [libcgraph], [libgraphviz-dev])
    AC_DEFINE([HAVE_GRAPHVIZ], [1], [Whether diagrams can be drawn.])
    libs_before=$LIBS
    LIBS="$CGRAPH_LIBS $LIBS"
    dnl New in Graphviz 13.
    AC_CHECK_FUNCS([agsafeset_html])
    LIBS=$libs_before
    AC_SUBST([CGRAPH_MODULE], [libcgraph])])
AM_CONDITIONAL([GRAPHVIZ], [test "$with_graphviz" != no])

dnl From protobuf-c 1.5 there may be only a plug-in for protoc, and protoc-c is deprecated.
AC_PATH_PROG([PROTOC], [protoc])
AC_PATH_PROG([PROTOC_GEN_C], [protoc-gen-c])
AS_IF([test -n "$PROTOC" && test -n "$PROTOC_GEN_C"],
    [PROTOC_C="$PROTOC --plugin=protoc-gen-c=$PROTOC_GEN_C"],
    [AC_PATH_PROG([PROTOC_C], [protoc-c])])
AS_IF([test -z "$PROTOC_C"],
    [AC_MSG_ERROR([protoc-c, or protoc with protoc-gen-c, is missing; install the packages protobuf-c-compiler and protobuf-compiler])])
AC_ARG_WITH([onnx-proto],
    [AS_HELP_STRING([--with-onnx-proto=FILE], [the ONNX schema (/usr/include/onnx/onnx.proto)])],
    [ONNX_PROTO=$withval], [ONNX_PROTO=/usr/include/onnx/onnx.proto])
AS_IF([test ! -f "$ONNX_PROTO"],
    [AC_MSG_ERROR([$ONNX_PROTO is missing; install the package libonnx-dev, or give --with-onnx-proto=FILE])])
AC_SUBST([ONNX_PROTO])

GO_CUDA

dnl The plug-in needs only ONNX Runtime's headers. Its test needs the library too.
AC_ARG_VAR([ONNXRUNTIME_PREFIX], [where ONNX Runtime 1.23 or later is installed, for the plug-in])
AC_MSG_CHECKING([for ONNX Runtime's headers])
for ort_prefix in ${ONNXRUNTIME_PREFIX:-/usr/local /usr}; do
    for ort_include in include include/onnxruntime include/onnxruntime/core/session; do
        AS_IF([test -f "$ort_prefix/$ort_include/onnxruntime_ep_c_api.h"],
            [ORT_CPPFLAGS="-isystem $ort_prefix/$ort_include"; break 2])
    done
done
AC_MSG_RESULT([${ORT_CPPFLAGS:-no; the plug-in is left out}])
AS_IF([test -n "$ONNXRUNTIME_PREFIX" && test -z "$ORT_CPPFLAGS"],
    [AC_MSG_ERROR([$ONNXRUNTIME_PREFIX has no headers of ONNX Runtime 1.23 or later])])
AS_IF([test -n "$ORT_CPPFLAGS" && test "$enable_shared" != yes],
    [AC_MSG_WARN([--disable-shared leaves out the plug-in for ONNX Runtime]); ORT_CPPFLAGS=])
AS_IF([test -n "$ORT_CPPFLAGS" && test -f "$ort_prefix/lib/libonnxruntime.so"],
    [ORT_LIBS="-L$ort_prefix/lib -R$ort_prefix/lib -lonnxruntime"])
AC_SUBST([ORT_CPPFLAGS])
AC_SUBST([ORT_LIBS])
AM_CONDITIONAL([ORT_PLUGIN], [test -n "$ORT_CPPFLAGS"])
AM_CONDITIONAL([ORT_LIBRARY], [test -n "$ORT_LIBS"])

AM_CONDITIONAL([SHARED], [test "$enable_shared" = yes])
AM_CONDITIONAL([STATIC], [test "$enable_static" = yes])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

AC_CONFIG_FILES([Makefile lib/api/graphopt.pc])
AC_OUTPUT
