if ORT_PLUGIN
pkglib_LTLIBRARIES = tools/ort/libgraphopt_ort.la
tools_ort_libgraphopt_ort_la_SOURCES = \
	tools/ort/claim.c \
	tools/ort/compute.c \
	tools/ort/plugin.h \
	tools/ort/provider.c \
	tools/ort/support.c \
	tools/ort/translate.c
tools_ort_libgraphopt_ort_la_CPPFLAGS = $(AM_CPPFLAGS) $(ORT_CPPFLAGS)
tools_ort_libgraphopt_ort_la_LDFLAGS = -module -avoid-version \
	-export-symbols-regex '^(CreateEpFactories|ReleaseEpFactory)$$'
# With the library inside it, so that it is one file that can be copied anywhere.
tools_ort_libgraphopt_ort_la_LIBADD = lib/libinternal.la
else
UNLINTED += tools/ort
endif

EXTRA_DIST += tests/ort/compare.py

if ORT_LIBRARY
check_PROGRAMS += tests/ort/plugin
tests_ort_plugin_CPPFLAGS = $(AM_CPPFLAGS) $(ORT_CPPFLAGS) \
	-DPLUGIN_PATH='"$(abs_builddir)/tools/ort/.libs/libgraphopt_ort.so"'
tests_ort_plugin_LDADD = $(API_TEST_LIBS) $(ORT_LIBS)
EXTRA_tests_ort_plugin_DEPENDENCIES = tools/ort/libgraphopt_ort.la
else
UNLINTED += tests/ort
endif
