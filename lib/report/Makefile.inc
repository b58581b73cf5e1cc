lib_libinternal_la_SOURCES += \
	lib/report/report.h

lib_libinternal_la_SOURCES += lib/report/saved.c lib/report/saved.h
