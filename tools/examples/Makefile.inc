# These see only graphopt.h, and link the library that is installed.
noinst_LTLIBRARIES += tools/examples/libexamples.la
tools_examples_libexamples_la_SOURCES = \
	tools/examples/networks.c tools/examples/networks.h \
	tools/examples/runtime.c tools/examples/runtime.h
EXAMPLE_LIBS = tools/examples/libexamples.la lib/libgraphopt.a $(DEPENDENCY_LIBS)

noinst_PROGRAMS += tools/examples/make-model tools/examples/own-kernels
tools_examples_make_model_SOURCES = tools/examples/make_model.c
tools_examples_make_model_LDADD = $(EXAMPLE_LIBS)
tools_examples_own_kernels_SOURCES = tools/examples/own_kernels.c
tools_examples_own_kernels_LDADD = $(EXAMPLE_LIBS)

noinst_PROGRAMS += tools/examples/generate
tools_examples_generate_SOURCES = tools/examples/generate.c
tools_examples_generate_LDADD = $(EXAMPLE_LIBS)
