lib_libinternal_la_SOURCES += \
	lib/plan/backend.h \
	lib/plan/kernel.c lib/plan/kernel.h \
	lib/plan/plan.h \
	lib/plan/reference.c
