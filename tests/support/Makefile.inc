check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = tests/support/test.c tests/support/test.h
tests_libsupport_la_SOURCES += tests/support/model_text.c tests/support/model_text.h
tests_libsupport_la_SOURCES += tests/support/folder.c tests/support/folder.h
tests_libsupport_la_SOURCES += tests/support/cpu.c tests/support/cpu.h
tests_libsupport_la_SOURCES += tests/support/answers.c tests/support/answers.h
tests_libsupport_la_SOURCES += tests/support/random_graph.c tests/support/random_graph.h
tests_libsupport_la_SOURCES += tests/support/conformance.c tests/support/conformance.h
