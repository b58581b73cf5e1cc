lib_libinternal_la_SOURCES += \
	lib/onnx/model.h \
	lib/onnx/tensor_file.h
