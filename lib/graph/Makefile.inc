lib_libinternal_la_SOURCES += lib/graph/access.c lib/graph/access.h
