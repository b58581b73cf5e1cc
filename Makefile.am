# One non-recursive build. Each folder lists its own files in a Makefile.inc.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/lib -I$(builddir)/lib -I$(srcdir)/tests \
	$(PROTOBUF_C_CFLAGS) $(JANSSON_CFLAGS) $(CGRAPH_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-missing-field-initializers -Wno-clobbered

BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE
bin_PROGRAMS =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
check_PROGRAMS =
TESTS = $(check_PROGRAMS)

# Everything, with internal names visible. The command and the tests link this.
noinst_LTLIBRARIES = lib/libinternal.la
lib_libinternal_la_SOURCES =
nodist_lib_libinternal_la_SOURCES =
lib_libinternal_la_LIBADD = $(PROTOBUF_C_LIBS) $(JANSSON_LIBS) $(CGRAPH_LIBS) -lm

# What a test program links, unless it says otherwise.
LDADD = tests/libsupport.la lib/libinternal.la $(CHECK_LIBS)

include lib/base/Makefile.inc
include lib/graph/Makefile.inc
include lib/onnx/Makefile.inc
include lib/onnx/import/Makefile.inc
include lib/plan/Makefile.inc
include lib/cost/Makefile.inc
include lib/rewrite/Makefile.inc
include lib/backends/cpu/Makefile.inc
include lib/backends/cuda/Makefile.inc
include lib/session/Makefile.inc
include lib/report/Makefile.inc
include lib/api/Makefile.inc
include tools/Makefile.inc
include tests/support/Makefile.inc
