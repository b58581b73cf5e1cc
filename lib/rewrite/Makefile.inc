lib_libinternal_la_SOURCES += \
	lib/rewrite/egraph.c lib/rewrite/egraph.h
