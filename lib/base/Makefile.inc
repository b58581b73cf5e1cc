lib_libinternal_la_SOURCES += \
	lib/base/arena.c lib/base/arena.h \
	lib/base/clock.h \
	lib/base/error.c lib/base/error.h \
	lib/base/file.c lib/base/file.h \
	lib/base/lock.c lib/base/lock.h \
	lib/base/mapping.c \
	lib/base/number.h \
	lib/base/table.c lib/base/table.h \
	lib/base/text.c lib/base/text.h \
	lib/base/thread.c lib/base/thread.h

check_PROGRAMS += tests/base/base
