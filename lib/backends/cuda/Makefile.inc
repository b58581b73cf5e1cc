lib_libinternal_la_SOURCES += \
	lib/backends/cuda/cuda.h
