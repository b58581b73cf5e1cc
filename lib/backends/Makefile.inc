lib_libinternal_la_SOURCES += lib/backends/registry.c lib/backends/registry.h
