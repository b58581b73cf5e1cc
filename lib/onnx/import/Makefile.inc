lib_libinternal_la_SOURCES += \
	lib/onnx/import/import.h \
	lib/onnx/import/lower.h
