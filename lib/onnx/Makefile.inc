lib_libinternal_la_SOURCES += \
	lib/onnx/check.c \
	lib/onnx/external.c lib/onnx/external.h \
	lib/onnx/model.c lib/onnx/model.h \
	lib/onnx/npy.c lib/onnx/npy.h \
	lib/onnx/read.c \
	lib/onnx/tensor.c lib/onnx/tensor.h \
	lib/onnx/tensor_file.c lib/onnx/tensor_file.h \
	lib/onnx/tiny.c lib/onnx/tiny.h \
	lib/onnx/wire.c lib/onnx/wire.h \
	lib/onnx/write.c

nodist_lib_libinternal_la_SOURCES += lib/onnx/onnx.pb-c.c lib/onnx/onnx.pb-c.h
BUILT_SOURCES += lib/onnx/onnx.pb-c.h
CLEANFILES += lib/onnx/onnx.pb-c.c lib/onnx/onnx.pb-c.h lib/onnx/onnx.proto

# The generated files are named after the schema, so it is copied under the name that we include.
lib/onnx/onnx.pb-c.h: $(ONNX_PROTO)
	$(AM_V_GEN)$(MKDIR_P) lib/onnx && cat $(ONNX_PROTO) >lib/onnx/onnx.proto && \
	    $(PROTOC_C) --proto_path=lib/onnx --c_out=lib/onnx lib/onnx/onnx.proto
lib/onnx/onnx.pb-c.c: lib/onnx/onnx.pb-c.h
	@touch $@

# BUILT_SOURCES does nothing for a target that is asked for by name.
$(lib_libinternal_la_OBJECTS): | lib/onnx/onnx.pb-c.h

check_PROGRAMS += tests/onnx/model tests/onnx/no_memory tests/onnx/read tests/onnx/tensor_file
tests_onnx_no_memory_LDADD = $(API_TEST_LIBS)
EXTRA_DIST += tests/onnx/bytes.h
