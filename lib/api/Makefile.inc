include_HEADERS = lib/graphopt.h

lib_libinternal_la_SOURCES += \
	lib/api/backend.c \
	lib/api/builder.c \
	lib/api/describe.c \
	lib/api/handle.c lib/api/handle.h \
	lib/api/model.c \
	lib/api/objects.h \
	lib/api/operator.c \
	lib/api/plan.c \
	lib/api/run.c

EXTRA_DIST += lib/api/graphopt.map

if SHARED
lib_LTLIBRARIES = lib/libgraphopt.la
lib_libgraphopt_la_SOURCES =
lib_libgraphopt_la_LIBADD = lib/libinternal.la
EXTRA_lib_libgraphopt_la_DEPENDENCIES = lib/api/graphopt.map
# current:revision:age. A release that adds functions raises the first and the last by one.
lib_libgraphopt_la_LDFLAGS = -version-info 1:0:0 -Wl,--version-script=$(srcdir)/lib/api/graphopt.map
endif

if STATIC
lib_LIBRARIES = lib/libgraphopt.a
else
noinst_LIBRARIES = lib/libgraphopt.a
endif
lib_libgraphopt_a_SOURCES =
lib_libgraphopt_a_LIBADD = lib/graphopt.o
CLEANFILES += lib/graphopt.o

# An archive cannot hide names, so all of it becomes one object whose internal names are local.
lib/graphopt.o: lib/libinternal.la
	$(AM_V_GEN)$(CC) $(CFLAGS) -r -nostdlib -o $@.all -Wl,--whole-archive lib/.libs/libinternal.a && \
	    $(OBJCOPY) --wildcard --keep-global-symbol='graphopt_*' $@.all $@ && rm $@.all

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = lib/api/graphopt.pc
