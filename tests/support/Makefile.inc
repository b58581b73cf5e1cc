check_LTLIBRARIES = tests/libsupport.la
tests_libsupport_la_SOURCES = tests/support/test.c tests/support/test.h
