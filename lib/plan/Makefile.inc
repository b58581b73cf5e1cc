lib_libinternal_la_SOURCES += \
	lib/plan/backend.h \
	lib/plan/bind.c \
	lib/plan/devices.h \
	lib/plan/file.h lib/plan/file_format.h lib/plan/file_read.c lib/plan/file_write.c \
	lib/plan/softmax.c lib/plan/softmax.h \
	lib/plan/summed.c lib/plan/summed.h \
	lib/plan/verify.c \
	lib/plan/kernel.c lib/plan/kernel.h \
	lib/plan/memory.c lib/plan/memory.h \
	lib/plan/plan.c lib/plan/plan.h \
	lib/plan/range.c lib/plan/range.h \
	lib/plan/reference.c
