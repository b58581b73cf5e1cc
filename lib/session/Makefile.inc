lib_libinternal_la_SOURCES += \
	lib/session/check.h \
	lib/session/export.h \
	lib/session/session.h \
	lib/session/shapes.h \
	lib/session/target.h

lib_libinternal_la_SOURCES += lib/session/settings.c lib/session/settings.h
