lib_libinternal_la_SOURCES += \
	lib/report/report.h
