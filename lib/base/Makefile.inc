lib_libinternal_la_SOURCES += \
	lib/base/arena.c lib/base/arena.h \
	lib/base/clock.h \
	lib/base/error.c lib/base/error.h \
	lib/base/file.c lib/base/file.h \
	lib/base/number.h \
	lib/base/table.c lib/base/table.h \
	lib/base/text.c lib/base/text.h

check_PROGRAMS += tests/base/base
